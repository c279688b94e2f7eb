"""What has become of each source, in one small file for each batch of sources."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from pydantic import BaseModel

from handmill.storage.folder import Folder
from handmill.storage.records import read_record, write_record

LEDGER = "ledger"
Split = Literal["train", "val", "test"]


class SourceRecord(BaseModel):
    """`key` stands for the settings under which the source reached its state."""

    id: str
    uri: str
    kind: str
    state: Literal["done", "duplicate", "failed", "postponed"] = "done"
    key: str = ""
    cause: str | None = None
    permanent: bool = False
    duplicate_of: str | None = None

    title: str = ""
    uploader: str | None = None
    licence: str | None = None
    width: int = 0
    height: int = 0
    fps: float = 0
    duration_s: float = 0
    digest: str | None = None
    fingerprint: str | None = None

    split: Split | None = None
    frames: int = 0
    found: int = 0
    dropped: dict[str, int] = {}
    kept: int = 0

    @property
    def group(self) -> str:
        """Sources of one group share a split."""
        return f"uploader:{self.uploader}" if self.uploader else f"source:{self.id}"


class Batch(BaseModel):
    """Sources whose hands share one file in each of hands/, outcomes/ and samples/.

    A change first clears `fitted_with` or `curated_with`, then replaces the files, then sets them again.
    A run that finds them cleared, or different from its settings, does that step again.
    """

    number: int
    sources: list[SourceRecord]
    origin: Literal["collect", "annotate", "predict", "restore"] = "collect"
    detector: dict[str, Any] = {}
    fitted_with: str | None = None
    curated_with: dict[str, Any] | None = None
    has_evicted_rows: bool = False
    sha256: dict[str, str] = {}
    seconds: dict[str, float] = {}

    @property
    def hands(self) -> str:
        return f"hands/{self.number:06d}.parquet"

    @property
    def outcomes(self) -> str:
        return f"outcomes/{self.number:06d}.parquet"

    @property
    def shard(self) -> str:
        return f"samples/{self.number:06d}.parquet"

    @property
    def found(self) -> int:
        return sum(source.found for source in self.sources)


class Ledger:
    """Read once; after that, a source costs the same however many there are."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.batches: list[Batch] = []
        self._homes: dict[str, tuple[Batch, SourceRecord]] = {}
        self._splits: dict[str, Split] = {}
        self._used_splits: set[Split] = set()
        names = [entry.base_name for entry in folder.entries(LEDGER)]
        with ThreadPoolExecutor(1 if folder.is_local else 16) as pool:
            for batch in pool.map(self._read, filter(lambda name: name[0].isdigit(), names)):
                self._index(batch)

    def __iter__(self) -> Iterator[SourceRecord]:
        return (source for batch in self.batches for source in batch.sources)

    def get(self, source_id: str) -> SourceRecord | None:
        return self._homes[source_id][1] if source_id in self._homes else None

    def batch_of(self, source_id: str) -> Batch:
        return self._homes[source_id][0]

    @property
    def next_number(self) -> int:
        return self.batches[-1].number + 1 if self.batches else 0

    @property
    def shard_hashes(self) -> str:
        """Changes whenever the samples do."""
        return "".join(batch.sha256.get(batch.shard, "") for batch in self.batches)

    def save(self, batch: Batch) -> None:
        write_record(self._folder, f"{LEDGER}/{batch.number:06d}.json", batch)
        self._index(batch)

    def forget(self, source_ids: set[str]) -> list[Batch]:
        """Take sources out of their batches. Returns the batches that still hold rows of theirs."""
        homes = [self._homes.pop(source_id) for source_id in source_ids & self._homes.keys()]
        for batch, source in homes:
            if source.found:
                batch.has_evicted_rows, batch.curated_with = True, None
        changed = {batch.number: batch for batch, _ in homes}.values()
        for batch in changed:
            batch.sources = [source for source in batch.sources if source.id not in source_ids]
            self.save(batch)
        return [batch for batch in changed if batch.has_evicted_rows]

    def assign_split(self, source: SourceRecord) -> Split:
        """A group keeps its first split. The first three fill all splits; later ones go 8:1:1 by hash."""
        if source.group not in self._splits:
            tenth = int(hashlib.sha256(source.group.encode()).hexdigest(), 16) % 10
            choices: list[Split] = [
                split for split in ("train", "val", "test") if split not in self._used_splits
            ]
            choices.append("train" if tenth < 8 else "val" if tenth == 8 else "test")
            self._note_split(source.group, choices[0])
        return self._splits[source.group]

    def _note_split(self, group: str, split: Split) -> None:
        self._splits[group] = split
        self._used_splits.add(split)

    def _index(self, batch: Batch) -> None:
        if batch.number >= self.next_number:
            self.batches.append(batch)
        for source in batch.sources:
            self._homes[source.id] = (batch, source)
            if source.split:
                self._note_split(source.group, source.split)

    def _read(self, name: str) -> Batch:
        return read_record(self._folder, f"{LEDGER}/{name}", Batch)
