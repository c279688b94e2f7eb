"""The pool in which the detections of short sources wait for a full batch."""

import time
from collections import Counter
from collections.abc import Iterator

from handmill.collection import batches
from handmill.collection.batches import Pending
from handmill.collection.extract import Extraction
from handmill.collection.job import Job
from handmill.filtering.duplicates import Originals
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch, Origin, SourceRecord

_MOST_SOURCES = 4000
_LONGEST_WAIT_S = 600


class Pool:
    """Takes extractions in the list's order, so that the first of two copies is always the one kept."""

    def __init__(self, dataset: Dataset, origin: Origin) -> None:
        self._dataset, self._origin, self._originals = dataset, origin, Originals()
        self._pending = Pending(Batch(number=0, sources=[], origin=origin))
        self._found, self._since = 0, time.monotonic()
        for record in dataset.ledger:
            if record.state == "done":
                self._originals.add(record.id, record.digest, record.duration_s, record.fingerprint)

    def add(self, job: Job, extraction: Extraction) -> Iterator[Pending]:
        """Yields the batches that this fills. The sources of one were all detected alike."""
        if extraction.files and self._pending.batch.detected_with not in (None, job.provenance):
            yield from self.drain()
        pending, batch = self._pending, self._pending.batch
        if extraction.files:
            batch.detector, batch.detected_with = job.detector, job.provenance
        for record in filter(self._is_news, extraction.sources):
            batch.sources.append(record := self._unless_duplicate(record))
            self._found += record.found
        pending.detections += extraction.files
        pending.made_by += extraction.made_by
        batch.seconds = dict(Counter(batch.seconds) + Counter(extraction.seconds))
        is_overdue = time.monotonic() - self._since > _LONGEST_WAIT_S
        if self._found >= batches.BATCH_HANDS or len(batch.sources) >= _MOST_SOURCES or is_overdue:
            yield from self.drain()

    def drain(self) -> Iterator[Pending]:
        pending, self._pending = self._pending, Pending(Batch(number=0, sources=[], origin=self._origin))
        pending.batch.number = self._dataset.ledger.next_number
        self._found, self._since = 0, time.monotonic()
        if pending.batch.sources or pending.detections:
            yield pending

    def _is_news(self, record: SourceRecord) -> bool:
        """A failure replaces an earlier failure, and never rows that other settings gave."""
        if record.state == "done":
            return not self._dataset.has_removed(record.digest or "")
        earlier = self._dataset.ledger.get(record.id)
        return earlier is None or (earlier.state in ("failed", "postponed") and earlier != record)

    def _unless_duplicate(self, record: SourceRecord) -> SourceRecord:
        """A source that the dataset has keeps its place and its split, and so does each one of `predict`."""
        earlier = self._dataset.ledger.get(record.id)
        record.split = earlier.split if earlier else None
        if record.state != "done" or self._origin == "predict" or (earlier and earlier.state == "done"):
            return record
        content = (record.id, record.digest, record.duration_s, record.fingerprint)
        if (original := self._originals.find(*content)) is None:
            self._originals.add(*content)
            return record
        facts = {"state": "duplicate", "duplicate_of": original, "cause": f"the same as {original}"}
        return record.model_copy(update=facts | {"found": 0, "fingerprint": None})
