"""The pool in which the detections of short sources wait for a full batch."""

import time
from collections import Counter
from dataclasses import dataclass, field

from handmill.collection.extract import PHOTO_PARTS, Extraction
from handmill.collection.fit import BATCH_HANDS
from handmill.filtering.duplicates import Originals
from handmill.storage.dataset import PARTS, Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord

_MOST_SOURCES = 4000
_LONGEST_WAIT_S = 600


@dataclass
class Pending:
    """What goes into the next batch."""

    sources: list[SourceRecord] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    seconds: Counter[str] = field(default_factory=Counter)
    found: int = 0
    since: float = field(default_factory=time.monotonic)

    @property
    def is_full(self) -> bool:
        is_overdue = time.monotonic() - self.since > _LONGEST_WAIT_S
        return self.found >= BATCH_HANDS or len(self.sources) >= _MOST_SOURCES or is_overdue


def discard_parts(folder: Folder, files: list[str]) -> None:
    """Delete detections that are now in a batch, with the notes and markers beside them."""
    for source in {name.rpartition("/")[0] for name in files} - {PHOTO_PARTS}:
        for entry in sorted(folder.entries(source), key=lambda entry: entry.extension == "parquet"):
            folder.delete(f"{source}/{entry.base_name}")  # markers first, so none outlives its files
        folder.delete(source)
    for name in files:
        if name.startswith(PHOTO_PARTS):
            folder.delete(name.replace(".parquet", ".json"))
            folder.delete(name)


def discard_parts_of(folder: Folder, source_id: str) -> None:
    """Delete whatever a stopped run had detected in a video."""
    discard_parts(folder, [f"{PARTS}/{source_id}/"])


class Pool:
    """Takes extractions in the list's order, so that the first of two copies is always the one kept."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._originals = Originals()
        self.pending = Pending()
        for record in dataset.ledger:
            if record.state == "done":
                self._originals.add(record.id, record.digest, record.duration_s, record.fingerprint)

    def add(self, extraction: Extraction) -> None:
        for record in extraction.sources:
            if record.state != "done":
                self._add_failure(record)
            elif not self._dataset.has_removed(record.digest or ""):
                self._add_done(record)
        self.pending.files += extraction.files
        self.pending.seconds.update(extraction.seconds)

    def drain(self) -> Pending:
        drained, self.pending = self.pending, Pending()
        return drained

    def _add_done(self, record: SourceRecord) -> None:
        content = (record.id, record.digest, record.duration_s, record.fingerprint)
        if original := self._originals.find(*content):
            record = record.model_copy(
                update={"state": "duplicate", "duplicate_of": original, "found": 0, "fingerprint": None}
            )
            record.cause = f"the same as {original}"
        else:
            self._originals.add(*content)
        self.pending.sources.append(record)
        self.pending.found += record.found

    def _add_failure(self, record: SourceRecord) -> None:
        """A failure replaces an earlier failure, and never rows that other settings gave."""
        ledger = self._dataset.ledger
        if (earlier := ledger.get(record.id)) is None:
            self.pending.sources.append(record)
        elif earlier.state in ("failed", "postponed") and earlier != record:
            batch = ledger.batch_of(record.id)
            batch.sources = [record if source is earlier else source for source in batch.sources]
            ledger.save(batch)
