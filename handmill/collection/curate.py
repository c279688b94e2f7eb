"""From a batch's fitted hands to its outcomes and its shard. Nothing is detected or fitted again."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.collection.labels import corrected, label_vertices
from handmill.detection.catalogue import read_description
from handmill.filtering.coverage import pose_features, select_covering
from handmill.filtering.thresholds import OVER_CAP, REASONS, REJECTED, judge, thresholds_for
from handmill.hand.model import HandModel
from handmill.settings import Curating
from handmill.storage.dataset import EMPTY_SHARD, SHARDS, Dataset
from handmill.storage.ledger import Batch
from handmill.storage.reviews import Review, read_reviews, review_of
from handmill.storage.schema import HANDS, OUTCOMES, SAMPLES, SCORES, to_numpy, to_table
from handmill.storage.tables import read_table, stream_tables, take_rows, write_tables

_OUTCOME_ROW_GROUP = 1 << 16


def settle(dataset: Dataset, batches: list[Batch] | None = None, *, refilter: bool = True) -> list[Batch]:
    """Bring batches, by default all, in line with the dataset's settings and reviews.

    Without `refilter`, each keeps the thresholds that it has. Returns those that had to be curated again.
    """
    settings = curation_settings(dataset)
    batches = dataset.ledger.batches if batches is None else batches
    reviews = read_reviews(dataset.folder, (source.id for batch in batches for source in batch.sources))
    changed = []
    for batch in batches:
        if batch.has_evicted_rows:
            _prune(dataset, batch)
        if not batch.found:
            continue
        review = review_of(batch, reviews)
        filters = _filters(batch, settings) if refilter or not batch.curated_with else batch.curated_with
        if batch.curated_with != (recipe := filters | {"verdicts": review.digest}):
            _curate(dataset, batch, recipe, review)
            changed.append(batch)
    if not dataset.folder.entries(SHARDS):
        write_tables(dataset.folder, EMPTY_SHARD, SAMPLES, [])
    return changed


def curation_settings(dataset: Dataset) -> Curating:
    stored = dataset.info.settings
    return Curating(**{name: stored[name] for name in Curating.model_fields if name in stored})


def _filters(batch: Batch, settings: Curating) -> dict[str, Any]:
    """What a batch's outcomes depend on, besides reviews. Only collected hands are filtered and capped."""
    if batch.origin != "collect":
        return {}
    thresholds = thresholds_for(read_description(batch.detector), settings)
    return {"thresholds": thresholds} | settings.model_dump(include={"max_per_video", "selection", "seed"})


def _curate(dataset: Dataset, batch: Batch, recipe: dict[str, Any], review: Review) -> None:
    started = time.perf_counter()
    # A network's meshes are stored, having no exact parameters. A missing model must fail before any change.
    has_meshes = "vertices" in next(stream_tables(dataset.folder, batch.hands)).column_names
    model = None if has_meshes else dataset.model
    if batch.curated_with is not None:
        batch.curated_with = None
        dataset.ledger.save(batch)
    outcomes = _outcomes(dataset, batch, recipe, review)
    write_tables(dataset.folder, batch.outcomes, OUTCOMES, [outcomes], _OUTCOME_ROW_GROUP)
    written = [batch.outcomes]
    if pc.any(outcomes["kept"]).as_py():
        write_tables(dataset.folder, batch.shard, SAMPLES, _samples(dataset, batch, outcomes, review, model))
        dataset.folder.delete(EMPTY_SHARD)
        written.append(batch.shard)
    else:
        dataset.folder.delete(batch.shard)
    batch.sha256 = {batch.hands: batch.sha256[batch.hands]} | {
        name: dataset.folder.sha256(name) for name in written
    }
    batch.curated_with = recipe
    batch.seconds["curate"] = time.perf_counter() - started
    dataset.ledger.save(batch)


def _outcomes(dataset: Dataset, batch: Batch, recipe: dict[str, Any], review: Review) -> pa.Table:
    """Judge every hand, and count the result into its source's record."""
    judged = [name for name in OUTCOMES.names if name in HANDS.names]
    hands = corrected(read_table(dataset.folder, batch.hands, [*judged, "valid"]), review.corrections)
    valid = to_numpy(hands, "valid")
    scores = {name: to_numpy(hands, name) for name in SCORES} | {"valid": valid}
    reasons = judge(scores, recipe.get("thresholds", {}))
    stops = np.cumsum([source.found for source in batch.sources])
    spans = [slice(stop - source.found, stop) for source, stop in zip(batch.sources, stops, strict=True)]
    for source, span in zip(batch.sources, spans, strict=True):
        passing = span.start + np.flatnonzero(~reasons[span].astype(bool))
        if len(passing) > recipe.get("max_per_video", len(passing)):
            chosen = _select(dataset, batch, source.id, passing, recipe)
            reasons[np.delete(passing, chosen)] = OVER_CAP

    verdicts = np.array([review.verdicts.get(sample) for sample in hands["sample_id"].to_pylist()], object)
    kept = valid & (verdicts != "reject") & (~reasons.astype(bool) | (verdicts == "accept"))
    causes = np.where(verdicts == "reject", REJECTED, reasons)
    splits = np.full(len(hands), None, object)
    for source, span in zip(batch.sources, spans, strict=True):
        counts = Counter(causes[span][~kept[span]])
        source.dropped = {reason: counts[reason] for reason in REASONS if counts[reason]}
        source.kept = int(kept[span].sum())
        if source.kept:
            source.split = dataset.ledger.assign_split(source)
        splits[span] = source.split
    columns = {"split": splits, "reason": reasons, "verdict": verdicts, "kept": kept}
    return to_table(OUTCOMES, columns, base=hands)


def _select(
    dataset: Dataset, batch: Batch, source_id: str, rows: np.ndarray, recipe: dict[str, Any]
) -> np.ndarray:
    if recipe["selection"] == "random":
        random = np.random.default_rng([recipe["seed"], *source_id.encode()])
        return random.choice(len(rows), recipe["max_per_video"], replace=False)
    tables = take_rows(dataset.folder, batch.hands, rows.tolist(), ["joints_3d"])
    features = np.concatenate([pose_features(to_numpy(table, "joints_3d")) for table in tables])
    # A hand that passes only by a correction may have had no fit before it.
    return select_covering(np.nan_to_num(features), recipe["max_per_video"])


def _samples(
    dataset: Dataset, batch: Batch, outcomes: pa.Table, review: Review, model: HandModel | None
) -> Iterator[pa.Table]:
    rows = np.flatnonzero(to_numpy(outcomes, "kept"))
    splits, done = outcomes["split"].take(rows), 0
    for stored in take_rows(dataset.folder, batch.hands, rows.tolist()):
        hands = corrected(stored, review.corrections)
        columns = {"split": splits.slice(done, len(hands))}
        if model:
            columns["vertices"] = label_vertices(model, hands)
        yield to_table(SAMPLES, columns, base=hands)
        done += len(hands)


def _prune(dataset: Dataset, batch: Batch) -> None:
    """Rewrite the hands without those of sources that have left the batch."""
    if batch.found:
        staying = pc.field("source_id").isin([source.id for source in batch.sources])
        schema = next(stream_tables(dataset.folder, batch.hands)).schema
        tables = (table.filter(staying) for table in stream_tables(dataset.folder, batch.hands))
        write_tables(dataset.folder, batch.hands, schema, tables)
        batch.sha256[batch.hands] = dataset.folder.sha256(batch.hands)
    else:
        for name in (batch.shard, batch.outcomes, batch.hands):
            dataset.folder.delete(name)
        batch.sha256 = {}
    batch.has_evicted_rows = False
    dataset.ledger.save(batch)
