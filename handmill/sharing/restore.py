"""From a labels-only copy and its videos back to an ordinary dataset."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from handmill import local_paths
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.curate import filter_batch, settle, write_batch
from handmill.errors import BotCheckError, DamageError, RateLimitError, SourceError, UsageError
from handmill.filtering.scores import sharpness
from handmill.hand.model import load_model
from handmill.media.frame import Frame
from handmill.sharing.card import write_card
from handmill.sharing.labels import Manifest
from handmill.sharing.locator import FootageLocator, Report
from handmill.sharing.matching import Match
from handmill.sharing.motion import Copy, motion_tables
from handmill.sharing.options import Fetching
from handmill.sharing.public import public_info
from handmill.sharing.shards import as_hands, hands_schema, samples_by_source
from handmill.stages import crops
from handmill.storage.dataset import Dataset
from handmill.storage.draft import Draft, require_sound
from handmill.storage.folder import Folder
from handmill.storage.layout import FACES, LOST
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.schema import to_numpy
from handmill.threads import in_parallel, one_thread


def restore(
    labels: str | Path,
    out: str | Path,
    copies: Sequence[str] = (),
    options: Fetching = Fetching(),  # noqa: B008  (it is frozen)
    on_source: Callable[[Report], None] = lambda _: None,
) -> list[Report]:
    """Restore the sources that `out` does not have yet, and report on each of those."""
    published, folder = Folder.at(labels), Folder.at(out)
    manifest, faces = Manifest.read(published), published.read(FACES)
    locator = FootageLocator(
        (source for batch in manifest.batches for source in batch.sources), copies, options, folder
    )
    Dataset.create(out, public_info(manifest.info))
    with one_thread(), Dataset.edit(out) as dataset:
        if dataset.info.model.sha256 != manifest.info.model.sha256:
            raise UsageError(f"{folder.uri} holds meshes of another hand model; use another --out")
        folder.write(FACES, faces)
        settle(dataset)
        restorer = _Restorer(dataset, published, locator, on_source)
        for batch in manifest.batches:
            restorer.restore(batch)
        settle(dataset)
        write_card(dataset)
        write_contact_sheet(dataset)
    return restorer.reports


class _Restorer:
    def __init__(
        self,
        dataset: Dataset,
        published: Folder,
        locator: FootageLocator,
        on_source: Callable[[Report], None],
    ) -> None:
        self._dataset, self._published, self._locator, self._on_source = (
            dataset,
            published,
            locator,
            on_source,
        )
        self._has_model = load_model().sha256 == dataset.info.model.sha256
        self._copies: dict[str, Copy] = {}
        self.reports: list[Report] = []

    def restore(self, published: Batch) -> None:
        """Meshes are stored where they cannot be made again: a network's, and those of an absent model."""
        if not any(map(self._is_wanted, published.sources)):
            return
        dataset, origin = self._dataset, "restore" if published.origin == "collect" else published.origin
        dataset.require_origin(published.origin)
        facts = {"number": dataset.ledger.next_number, "sources": [], "origin": origin, "files": {}}
        draft = Draft(published.model_copy(update=facts | {"filtered_with": None}))
        for kind in published.files:
            try:
                require_sound(self._published, published, kind)
            except DamageError:
                name = f"{self._published.uri}/{published.file(kind)}"
                raise UsageError(f"{name} is missing or damaged; get the copy again") from None
        if "samples" in published.files:
            with_meshes = origin == "predict" or not self._has_model
            schema = hands_schema(self._published, published, with_meshes=with_meshes)
            draft.write(dataset.folder, "hands", schema, self._hands(published, draft.batch, schema))
        if not draft.batch.found:
            draft.drop("hands")
        for source in published.sources:  # with no sample, nothing needs the video or could check it
            if not source.kept and self._is_wanted(source):
                draft.batch.sources.append(own := source.model_copy(update={"found": 0, "dropped": {}}))
                self._report(Report(own))
        for kind, schema, tables in motion_tables(
            self._published, published, draft.batch.sources, self._copies
        ):
            draft.write(dataset.folder, kind, schema, tables)
        self._copies.clear()
        write_batch(dataset, filter_batch(dataset, draft))

    def _is_wanted(self, source: SourceRecord) -> bool:
        known = self._dataset.ledger.get(source.id)
        is_missing = known is None or known.state in ("failed", "postponed")
        return is_missing and not self._dataset.keeps_out(source)

    def _hands(self, published: Batch, batch: Batch, schema: pa.Schema) -> Iterator[pa.Table]:
        """The hands of each source in turn, whose record then joins `batch`."""
        for samples in samples_by_source(self._published, [published]):
            if not self._is_wanted(source := samples.source):
                continue
            with self._locator.find(samples) as found:
                if isinstance(found, SourceError):
                    report = Report(_failed(source, found), error=found)
                else:
                    report = Report(_as_found(source, found), lost=found.lost)
                    for table in in_parallel(partial(_cropped, report.source.uri, schema), found.frames()):
                        report.source.found += len(table)
                        yield table
                    self._note_lost(report)
                    if source.sequences:
                        self._copies[source.id] = Copy.of(found)
            batch.sources.append(report.source)
            self._report(report)

    def _report(self, report: Report) -> None:
        self.reports.append(report)
        self._on_source(report)

    def _note_lost(self, report: Report) -> None:
        if report.lost:
            content = json.dumps({"published_frame_indices": report.lost}).encode()
            self._dataset.folder.write(f"{LOST}/{report.source.id}.json", content)


def _as_found(source: SourceRecord, found: Match) -> SourceRecord:
    facts = {
        name: getattr(found.footage, name) for name in ("width", "height", "fps", "duration_s", "digest")
    }
    facts["sha256"] = None
    if source.kind != "link":
        facts["path_key"] = local_paths.key_of(found.footage.path)
        local_paths.remember({facts["path_key"]: found.footage.path})
    counts = {"found": 0, "kept": 0, "dropped": {}}
    return source.model_copy(update=facts | counts)


def _failed(source: SourceRecord, error: SourceError) -> SourceRecord:
    """It keeps its split, for when it is restored after all."""
    state = "postponed" if isinstance(error, BotCheckError | RateLimitError) else "failed"
    counts: dict[str, Any] = {"frames": 0, "found": 0, "kept": 0, "dropped": {}, "sequences": 0}
    return source.model_copy(
        update=counts | {"state": state, "cause": local_paths.without_folders(str(error))}
    )


def _cropped(uri: str, schema: pa.Schema, labelled: tuple[Frame, pa.Table]) -> pa.Table:
    """A frame's rows for the hands file."""
    frame, hands = labelled
    pictures = [crops.cut(frame.bgr, crop) for crop in to_numpy(hands, "crop")]
    images, scores = list(map(crops.encode, pictures)), list(map(sharpness, pictures))
    return as_hands(schema, hands, source_uri=[uri] * len(hands), image=images, sharpness=scores)
