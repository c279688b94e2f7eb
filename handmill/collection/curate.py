"""From a batch's fitted hands to its outcomes, its shard and its entry in the ledger."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.collection.sequences import follow_batch
from handmill.filtering.thresholds import REASON_CODES, REASONS, VERDICT_CODES, WITHHELD, after_review
from handmill.reviewing.labels import corrected, label_vertices
from handmill.reviewing.retention import retain_reviewed
from handmill.stages.filter import Filter
from handmill.storage.claim import reviews_lock
from handmill.storage.dataset import Dataset
from handmill.storage.draft import Draft
from handmill.storage.layout import EMPTY_SHARD, SHARDS
from handmill.storage.ledger import KINDS, Batch
from handmill.storage.reviews import Review, digest_now, lags, read_reviews, review_of, set_aside_file
from handmill.storage.schema import (
    HANDS,
    MESH,
    ORIGINAL_JOINTS,
    OUTCOMES,
    SAMPLES,
    extended,
    to_codes,
    to_numpy,
    to_table,
)
from handmill.storage.tables import (
    read_schema,
    read_table,
    row_count,
    runs_of,
    stream_tables,
    take_rows,
    write_tables,
)

D = TypeVar("D", bound=Draft)
_JUDGED = [*(name for name in OUTCOMES.names if name in HANDS.names), "valid"]


def filter_batch(dataset: Dataset, given: D) -> D:
    """The draft with its outcomes and counts, under its own `filtered_with` and the latest reviews.

    Stored outcomes stay for as long as all that they follow from does.
    """
    started, draft, folder = time.perf_counter(), given.copy(), dataset.folder
    batch, stored = draft.batch, dataset.ledger.batch(given.batch.number)
    reviews = read_reviews(folder, batch.source_ids)
    if stored is None and batch.origin in ("collect", "predict"):  # other origins keep their ids
        retain_reviewed(dataset, draft, reviews)
    if batch.has_evicted_rows:
        _prune(dataset, draft)
    batch.reviews_digest = (review := review_of(batch.source_ids, reviews)).digest
    is_stale = "hands" in batch.files and (stored is None or _basis(stored) != _basis(batch))
    outcomes = _outcomes(dataset, draft, review) if is_stale else None
    dataset.ledger.assign_splits(batch.sources, with_motion=bool(batch.followed_with))
    if outcomes:
        draft.write(folder, "outcomes", OUTCOMES, draft.labelled(OUTCOMES, [outcomes]))
        batch.seconds["filter"] = time.perf_counter() - started
    return draft


def write_batch(dataset: Dataset, draft: Draft) -> None:
    """Write a filtered draft, and the batches that this takes sources from or leaves with other columns."""
    write_alone(dataset, draft)
    for batch in dataset.ledger.batches:
        if batch.has_evicted_rows or (
            "samples" in batch.files and batch.shard_columns != draft.batch.shard_columns
        ):
            write_alone(dataset, filter_batch(dataset, Draft(batch)))


def write_alone(dataset: Dataset, draft: Draft) -> None:
    """Write the shard of a filtered draft, and enter it in place of any earlier rows of its sources."""
    ledger, batch = dataset.ledger, draft.batch
    earlier = filter(None, map(ledger.get, batch.source_ids))
    if ledger.batch(batch.number) or not any(source.found for source in earlier):
        return _write(dataset, draft)
    with reviews_lock(dataset.folder):  # no verdict on the earlier rows may come too late to move with them
        is_current = digest_now(dataset.folder, batch) == batch.reviews_digest
        _write(dataset, draft if is_current else filter_batch(dataset, draft))


def _write(dataset: Dataset, draft: Draft) -> None:
    draft = follow_batch(dataset.folder, draft, lambda: dataset.model)  # unless a worker has done so
    batch, folder = draft.batch, dataset.folder
    stored, schema = dataset.ledger.batch(batch.number), _shard_schema(dataset, draft)
    is_renamed, has_moved = (_differ(stored, batch, name) for name in ("uri", "split"))
    if not any(source.kept for source in batch.sources):
        draft.drop("samples")
    elif "outcomes" in draft.staged:
        draft.write(folder, "samples", schema, draft.labelled(schema, _kept_hands(dataset, draft)))
    elif batch.shard_columns != schema.names or is_renamed or has_moved:
        draft.relabel(folder, "samples", schema)
    if (is_renamed or has_moved) and "outcomes" in batch.files.keys() - draft.staged.keys():
        draft.relabel(folder, "outcomes")
    if is_renamed and "hands" in batch.files:
        draft.relabel(folder, "hands")
    batch.shard_columns = schema.names
    draft.commit(folder, dataset.ledger)
    if "samples" in batch.files and row_count(folder, EMPTY_SHARD) == 0:
        folder.delete(EMPTY_SHARD)
    for source_id in read_reviews(folder, batch.source_ids) if stored is None else ():
        folder.delete(set_aside_file(source_id))


def commit(dataset: Dataset, draft: Draft) -> None:
    """Filter and write a batch, and bring the others in line with it."""
    write_batch(dataset, filter_batch(dataset, draft))
    settle(dataset)


def settle(dataset: Dataset) -> None:
    """Make the shards follow the ledger and the reviews, and have the same columns. No setting changes."""
    for batch in unsettled(dataset):
        write_alone(dataset, filter_batch(dataset, Draft(batch)))
    if not dataset.folder.entries(SHARDS):
        write_tables(dataset.folder, EMPTY_SHARD, SAMPLES, [])
    elif dataset.ledger.shard_hashes and row_count(dataset.folder, EMPTY_SHARD) == 0:
        dataset.folder.delete(EMPTY_SHARD)


def unsettled(dataset: Dataset) -> list[Batch]:
    reviews, names = read_reviews(dataset.folder), [*SAMPLES.names, *_added_columns(dataset.ledger.batches)]

    def has_other_columns(batch: Batch) -> bool:
        return "samples" in batch.files and batch.format_version > 1 and batch.shard_columns != names

    batches = dataset.ledger.batches
    return [
        each for each in batches if each.has_evicted_rows or lags(each, reviews) or has_other_columns(each)
    ]


def _basis(batch: Batch) -> object:
    """All that a batch's outcomes follow from."""
    withheld = {source.id: source.state for source in batch.sources if source.state in WITHHELD}
    return (
        batch.files.get("hands"),
        batch.filtered_with,
        batch.reviews_digest,
        withheld,
        "outcomes" in batch.files,
    )


def _differ(stored: Batch | None, batch: Batch, name: str) -> bool:
    """Whether a source with hands has another value of that field than it had."""
    then = {source.id: getattr(source, name) for source in stored.sources} if stored else {}
    return any(
        then[each.id] != getattr(each, name) for each in batch.sources if each.found and each.id in then
    )


def _prune(dataset: Dataset, draft: Draft) -> None:
    """Take out the rows of sources that have left the batch."""
    folder = dataset.folder
    draft.batch.has_evicted_rows = False
    if not draft.batch.found:
        draft.drop("hands", "outcomes", "samples", "frames")
    if not (draft.batch.found or any(source.sequences for source in draft.batch.sources)):
        draft.drop(*KINDS)
    is_staying = pc.field("source_id").isin(draft.batch.source_ids)
    for kind in [kind for kind in draft.batch.files if kind not in ("outcomes", "samples")]:
        ids = read_table(folder, name := draft.checked(folder, kind), ["source_id"])
        if len(ids.filter(is_staying)) != len(ids):
            tables = (table.filter(is_staying) for table in stream_tables(folder, name))
            draft.write(folder, kind, read_schema(folder, name), tables)


def _outcomes(dataset: Dataset, draft: Draft, review: Review) -> pa.Table:
    """Judge every hand, and count the result into its source's record."""
    settings = draft.batch.filtered_with.settings if draft.batch.filtered_with else {}
    stage = Filter(every_frame=bool(draft.batch.followed_with), **settings)
    folder, name = dataset.folder, draft.checked(dataset.folder, "hands")

    def joints_of(rows: np.ndarray) -> np.ndarray:
        column = ORIGINAL_JOINTS if ORIGINAL_JOINTS in read_schema(folder, name).names else "joints_3d"
        tables = take_rows(folder, name, rows.tolist(), ["sample_id", column])
        return to_numpy(corrected(pa.concat_tables(tables), review.corrections), column)

    hands = stage.judged(corrected(read_table(folder, name, _JUDGED), review.corrections), joints_of)
    given = pa.array(review.verdicts.values(), pa.string())
    verdicts = given.take(pc.index_in(hands["sample_id"], pa.array(review.verdicts.keys(), pa.string())))
    reasons = to_codes(hands["reason"], REASON_CODES)
    sources, spans = {source.id: source for source in draft.batch.sources}, list(runs_of(hands, "source_id"))
    for source_id, start, stop in spans:
        if (state := sources[source_id].state) in WITHHELD:
            reasons[start:stop] = REASON_CODES.index(state)
    causes = after_review(reasons, to_codes(verdicts, VERDICT_CODES), to_numpy(hands, "valid"))
    for source_id, start, stop in spans:
        source, counts = sources[source_id], Counter(REASON_CODES[code] for code in causes[start:stop])
        source.found, source.kept = stop - start, counts[None]
        source.dropped = {reason: counts[reason] for reason in REASONS if counts[reason]}
    draft.batch.filtered_with = draft.batch.filtered_with or stage.provenance
    named = np.array(REASON_CODES, object)[reasons]
    return to_table(OUTCOMES, {"reason": named, "verdict": verdicts, "kept": causes == 0}, base=hands)


def _kept_hands(dataset: Dataset, draft: Draft) -> Iterator[pa.Table]:
    folder, ids = dataset.folder, draft.batch.source_ids
    corrections = review_of(ids, read_reviews(folder, ids)).corrections
    rows = np.flatnonzero(to_numpy(read_table(folder, draft.file("outcomes"), ["kept"]), "kept"))
    for stored in take_rows(folder, draft.file("hands"), rows.tolist()):
        hands = corrected(stored, corrections)
        if "vertices" not in hands.column_names:  # a network's are stored, having no exact parameters
            meshes = {"vertices": label_vertices(dataset.model, hands)}
            hands = to_table(extended(hands.schema, MESH), meshes, base=hands)
        yield hands


def _added_columns(batches: Iterable[Batch]) -> dict[str, Batch]:
    """The columns that users' stages have given, by name, each with a batch that has it."""
    own = {*HANDS.names, *SAMPLES.names}
    found = {
        name: each
        for each in batches
        if "hands" in each.files
        for stage in each.stages
        for name in stage.columns
    }
    return {name: found[name] for name in sorted(found.keys() - own)}


def _shard_schema(dataset: Dataset, draft: Draft) -> pa.Schema:
    """Every shard has every column, so that all read as one table."""
    others = [batch for batch in dataset.ledger.batches if batch.number != draft.batch.number]
    types = {}
    for name, batch in _added_columns([*others, draft.batch]).items():
        hands = draft.file("hands") if batch is draft.batch else batch.file("hands")
        types[name] = read_schema(dataset.folder, hands).field(name).type
    return extended(SAMPLES, types)
