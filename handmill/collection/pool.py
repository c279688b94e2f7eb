"""The pool in which the detections of short sources wait for a full batch."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from handmill.collection import batches
from handmill.collection.batches import Pending
from handmill.collection.extract import Extraction
from handmill.collection.job import Job
from handmill.filtering.duplicates import HAND_COLUMNS, Originals, same_hands
from handmill.media.spans import covers
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch, Origin, SourceRecord
from handmill.storage.tables import read_table

_MOST_SOURCES = 4000
_LONGEST_WAIT_S = 600
_SAME_LENGTH_S = 0.25


class Pool:
    """Takes extractions in the list's order, so that the first of two copies is always the one kept."""

    def __init__(self, dataset: Dataset, origin: Origin) -> None:
        self._dataset, self._origin, self._originals = dataset, origin, Originals()
        self._pending = Pending(Batch(number=0, sources=[], origin=origin))
        self._found, self._since = 0, time.monotonic()
        self._waiting: dict[str, tuple[SourceRecord, list[str]]] = {}
        for record in dataset.ledger:
            if record.is_detected:
                self._originals.add(record.id, record.digest, record.duration_s, record.fingerprint)

    def add(self, job: Job, extraction: Extraction) -> Iterator[Pending]:
        """Yields the batches that this fills. The sources of one were all detected alike."""
        if extraction.files and self._pending.batch.detected_with not in (None, job.provenance):
            yield from self.drain()
        pending, batch = self._pending, self._pending.batch
        if extraction.files:
            batch.detector, batch.detected_with = job.detector, job.provenance
        pending.detections += extraction.files
        pending.frames += extraction.frames
        pending.texts += extraction.texts
        for record in extraction.sources:
            batch.sources.append(record := self._unless_duplicate(record, extraction.files, job))
            self._found += record.found
            self._waiting[record.id] = (record, extraction.files)
        pending.made_by += extraction.made_by
        batch.seconds = dict(Counter(batch.seconds) + Counter(extraction.seconds))
        is_overdue = time.monotonic() - self._since > _LONGEST_WAIT_S
        if self._found >= batches.BATCH_HANDS or len(batch.sources) >= _MOST_SOURCES or is_overdue:
            yield from self.drain()

    def drain(self) -> Iterator[Pending]:
        pending, self._pending = self._pending, Pending(Batch(number=0, sources=[], origin=self._origin))
        pending.batch.number = self._dataset.ledger.next_number
        self._found, self._since, self._waiting = 0, time.monotonic(), {}
        if pending.batch.sources or pending.detections:
            yield pending

    def add_failures(self, records: Iterable[SourceRecord]) -> None:
        """A failure replaces an earlier failure, and never rows that other settings gave."""
        for record in records:
            earlier = self._dataset.ledger.get(record.id)
            if earlier is None or (earlier.state in ("failed", "postponed") and earlier != record):
                self._pending.batch.sources.append(record)

    def _unless_duplicate(self, record: SourceRecord, files: list[str], job: Job) -> SourceRecord:
        """A source that the dataset has keeps its place, and so does each one of `predict`."""
        earlier = self._dataset.ledger.get(record.id)
        if self._origin == "predict":
            return record
        original = None if earlier and earlier.is_detected else self._original(record, files, job)
        if original is None:
            self._originals.add(record.id, record.digest, record.duration_s, record.fingerprint)
            return record
        facts = {"state": "duplicate", "duplicate_of": original, "cause": f"the same as {original}"}
        return record.model_copy(update=facts | {"found": 0, "fingerprint": None, "split": None})

    def _original(self, record: SourceRecord, files: list[str], job: Job) -> str | None:
        """A video that only looks like another stays, and joins its group, in case it is a copy after all."""
        if other := self._originals.same_bytes(record.id, record.digest):
            twin = self._find(other)[0]
            if twin.state == "done" and twin.sha256 in (None, record.sha256):
                # Files have pooled their parts. That a link is a copy shows only now.
                is_pooled = not job.source.times or "link" not in (twin.kind, record.kind)
                if is_pooled or covers(twin.spans, record.spans):
                    return other
                record.group = record.group or twin.split_group
        for other in self._originals.same_pictures(record.id, record.duration_s, record.fingerprint):
            twin, its_files = self._find(other)
            is_as_long = abs(twin.duration_s - record.duration_s) < _SAME_LENGTH_S
            may_be_original = (
                is_as_long
                and twin.state == "done"
                and not (twin.path_key and twin.path_key == record.path_key)
            )
            if (
                may_be_original
                and covers(twin.spans, record.spans)
                and twin.found
                and same_hands(self._hands(record, files), self._hands(twin, its_files))
            ):
                return other
            if not (record.group or record.split):
                record.group = twin.split_group
        return None

    def _find(self, source_id: str) -> tuple[SourceRecord, list[str]]:
        """A source's record, and the files that hold its hands."""
        if source_id in self._waiting:
            return self._waiting[source_id]
        batch = self._dataset.ledger.batch_of(source_id)
        return next(each for each in batch.sources if each.id == source_id), [batch.file("hands")]

    def _hands(self, record: SourceRecord, files: list[str]) -> pa.Table:
        tables = (read_table(self._dataset.folder, name, ["source_id", *HAND_COLUMNS]) for name in files)
        return pa.concat_tables(table.filter(pc.field("source_id") == record.id) for table in tables)
