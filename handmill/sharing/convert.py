"""A dataset again in another hand model, from what it stores.

Each label is moved to the new model and keeps its scores, so that the same hands are kept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.curate import filter_batch, settle, write_batch
from handmill.errors import UsageError
from handmill.fitting.transfer import GIVEN, transfer, transfer_shapes
from handmill.hand.model import HandModel, as_model
from handmill.sharing.card import write_card
from handmill.storage.dataset import Dataset, ModelInfo
from handmill.storage.draft import Draft, require_sound
from handmill.storage.layout import LOST, VIDEOS
from handmill.storage.ledger import FORMAT_VERSION, Batch, SourceRecord
from handmill.storage.reviews import Review, read_reviews, write_review
from handmill.storage.schema import ORIGINAL_JOINTS, PARAMETERS, extended, floats, to_numpy, to_table
from handmill.storage.tables import stream_tables
from handmill.threads import in_parallel, one_thread

_LABEL = (*PARAMETERS, "joints_3d", "joints_2d")


def convert(
    dataset: str | Path,
    out: str | Path,
    model: str | Path | None = None,
    on_batch: Callable[[Batch], None] = lambda _: None,
) -> int:
    """Add to `out` the sources that it lacks, in MANO or else in the open hand. Returns their number."""
    given, new = Dataset.open(dataset).require_whole(), as_model(model)
    _check(given, new)
    labels = _Labels(given.model, new)
    facts = {"format_version": FORMAT_VERSION, "model": ModelInfo.of(new), "changes": []}
    Dataset.create(out, given.info.model_copy(update=facts))
    with one_thread(), Dataset.create_or_edit(out, new) as converted:
        count = 0
        for batch in given.ledger.batches:
            if sources := [source for source in batch.sources if _is_wanted(converted, source)]:
                _copy_beside(given, converted, labels, {source.id for source in sources})
                draft = filter_batch(converted, _draft(given, converted, labels, batch, sources))
                write_batch(converted, draft)
                count += len(sources)
                on_batch(draft.batch)
        settle(converted)
        write_card(converted)
        write_contact_sheet(converted)
    return count


def _check(dataset: Dataset, model: HandModel) -> None:
    uri = dataset.folder.uri
    if model.sha256 == dataset.info.model.sha256:
        raise UsageError(f"{uri} holds meshes of {model.name} already; name another with --model")
    if any(batch.found and batch.origin == "predict" for batch in dataset.ledger.batches):
        advice = "convert the dataset that it learnt from, and train again"
        raise UsageError(f"{uri} holds a network's own meshes, which no parameters give; {advice}")


def _is_wanted(out: Dataset, source: SourceRecord) -> bool:
    known = out.ledger.get(source.id)
    return not out.keeps_out(source) and (known is None or (source.is_detected and not known.is_detected))


def _draft(
    given: Dataset, out: Dataset, labels: "_Labels", batch: Batch, sources: list[SourceRecord]
) -> Draft:
    facts = {"format_version": FORMAT_VERSION, "number": out.ledger.next_number, "sources": sources}
    facts |= {"files": {}, "has_evicted_rows": batch.has_evicted_rows or sources != batch.sources}
    draft = Draft(batch.model_copy(update=facts))
    for kind in (kind for kind in batch.files if kind not in ("outcomes", "samples")):
        require_sound(given.folder, batch, kind)
        tables = stream_tables(given.folder, batch.file(kind))
        if change := {"hands": labels.of_hands, "sequences": labels.of_sequences}.get(kind):
            tables = in_parallel(change, tables)
        if (first := next(tables, None)) is not None:
            draft.write(out.folder, kind, first.schema, chain([first], tables))
    if batch.format_version < FORMAT_VERSION and "hands" in batch.files:  # whose rows name whole paths
        draft.relabel(out.folder, "hands")
    return draft


def _copy_beside(given: Dataset, out: Dataset, labels: "_Labels", source_ids: set[str]) -> None:
    """What lies outside the batches: the reviews, the kept videos and the lists of lost frames."""
    for source_id, review in read_reviews(given.folder, source_ids).items():
        write_review(out.folder, source_id, labels.of_review(review))
    for subfolder in (VIDEOS, LOST):
        for entry in given.folder.entries(subfolder):
            if Path(entry.base_name).stem in source_ids:
                name = f"{subfolder}/{entry.base_name}"
                with given.folder.open(name) as file, out.folder.writing(name) as stream:
                    stream.upload(file)


@dataclass(frozen=True)
class _Labels:
    """Moves the labels, wherever they are stored, from one model to another."""

    old: HandModel
    new: HandModel

    def of_hands(self, hands: pa.Table) -> pa.Table:
        """A restored dataset may hold meshes, which were the old model's."""
        hands = hands.select([name for name in hands.column_names if name != "vertices"])
        fitted = transfer(self.old, self.new, {name: to_numpy(hands, name) for name in GIVEN}).columns()
        columns = {name: fitted[name] for name in (*_LABEL, "valid")}
        if ORIGINAL_JOINTS not in hands.column_names:
            columns[ORIGINAL_JOINTS] = hands["joints_3d"].combine_chunks()
        return to_table(extended(hands.schema, {ORIGINAL_JOINTS: floats(21, 3)}), columns, base=hands)

    def of_sequences(self, frames: pa.Table) -> pa.Table:
        shared, count = {name: to_numpy(frames, name) for name in ("betas", "K")}, len(frames)
        hands = {name: np.concatenate(to_numpy(frames, name)) for name in ("joints_3d", "global_orient")}
        hands |= {name: values.repeat(2, axis=0) for name, values in shared.items()}
        fitted = transfer(self.old, self.new, hands | {"is_left": np.tile([True, False], count)}).columns()
        columns = {name: fitted[name].reshape(count, 2, *fitted[name].shape[1:]) for name in _LABEL}
        columns["betas"], _ = transfer_shapes(self.old, self.new, shared["betas"])
        return to_table(frames.schema, columns, base=frames)

    def of_review(self, given: Review) -> Review:
        review = given.model_copy(deep=True)
        own = (
            columns
            for each in review.corrections.values()
            for columns in (each.columns, each.earlier.columns)
        )
        if labels := list(filter(None, own)):
            hands = {name: np.array([label[name] for label in labels]) for name in GIVEN}
            fitted = transfer(self.old, self.new, hands).columns()
            for row, label in enumerate(labels):
                label.setdefault(ORIGINAL_JOINTS, label["joints_3d"])
                label |= {name: fitted[name][row].tolist() for name in _LABEL}
        return review
