"""What has become of each source, in one small file for each batch of sources."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Literal, get_args

from pydantic import BaseModel, JsonValue

from handmill.detection.description import DetectorInfo
from handmill.errors import DamageError, UsageError
from handmill.local_paths import without_keys
from handmill.media.spans import Span
from handmill.storage.folder import Folder
from handmill.storage.layout import LEDGER
from handmill.storage.records import Upgrade, read_record, write_record

FORMAT_VERSION = 2
Split = Literal["train", "val", "test"]
Origin = Literal["collect", "annotate", "predict", "restore"]
# A batch has one file in each of these folders; in the last three only if it has motion.
Kind = Literal["hands", "outcomes", "samples", "frames", "texts", "sequences"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Provenance(BaseModel):
    """A stage as it ran. `columns` are those that it gave, with their types."""

    name: str
    version: int
    settings: dict[str, JsonValue]
    columns: dict[str, str] = {}

    @property
    def key(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]


class StoredFile(BaseModel):
    sha256: str
    size: int | None = None

    @classmethod
    def of(cls, folder: Folder, name: str) -> "StoredFile":
        return cls(sha256=folder.sha256(name), size=folder.size(name))


class SourceRecord(BaseModel):
    """`uri` may be published, and `path_key` stands for a file's whole path.

    `digest` is of samples of the bytes, and `sha256` of all.
    `failure_key` stands for the settings under which a permanent failure holds, and `motion_key` for all
    that its `sequences` follow from. `focal_px`, `fov_deg` and `hand_length_mm` are the user's, as are
    `spans`: the parts of the video that were taken, if not all was. A folder of frames has `folder_fps`.
    """

    id: str
    uri: str
    kind: str
    state: Literal["done", "duplicate", "failed", "postponed", "replaced", "excluded", "removed"] = "done"
    cause: str | None = None
    permanent: bool = False
    failure_key: str | None = None
    duplicate_of: str | None = None

    title: str = ""
    uploader: str | None = None
    licence: str | None = None
    width: int = 0
    height: int = 0
    fps: float = 0
    duration_s: float = 0
    path_key: str | None = None
    modified_ns: int | None = None
    digest: str | None = None
    sha256: str | None = None
    fingerprint: str | None = None
    focal_px: float | None = None
    fov_deg: float | None = None
    hand_length_mm: float | None = None
    metadata_focal_px: float | None = None
    spans: list[Span] = []
    folder_fps: float | None = None
    subtitles_key: str | None = None

    group: str | None = None
    split: Split | None = None
    frames: int = 0
    found: int = 0
    dropped: dict[str, int] = {}
    kept: int = 0
    sequences: int = 0
    motion_key: str | None = None

    @property
    def split_group(self) -> str:
        """Sources of one group share a split."""
        return self.group or (f"uploader:{self.uploader}" if self.uploader else f"source:{self.id}")

    @property
    def has_sequences(self) -> bool:
        return self.state == "done" and self.sequences > 0

    @property
    def is_detected(self) -> bool:
        """Whether the dataset has all of its hands, be they in the shards or not."""
        return self.state in ("done", "replaced", "excluded")


class Batch(BaseModel):
    """Sources that one detector saw under the same settings, and whose hands share their files.

    `stages` ran between detection and the filter, and `followed_with` made the sequences.
    `has_evicted_rows` says that the files still hold rows of sources that have left.
    """

    format_version: int = FORMAT_VERSION
    number: int
    sources: list[SourceRecord]
    origin: Origin = "collect"
    detector: DetectorInfo | None = None
    detected_with: Provenance | None = None
    stages: list[Provenance] = []
    filtered_with: Provenance | None = None
    followed_with: Provenance | None = None
    reviews_digest: str | None = None
    has_evicted_rows: bool = False
    files: dict[Kind, StoredFile] = {}
    shard_columns: list[str] = []
    seconds: dict[str, float] = {}

    def file(self, kind: Kind) -> str:
        return f"{kind}/{self.number:06d}.parquet"

    @property
    def detection(self) -> dict[str, JsonValue]:
        """The settings that its sources were detected with, without any path's key."""
        return without_keys(self.detected_with.settings) if self.detected_with else {}

    @property
    def source_ids(self) -> list[str]:
        return [source.id for source in self.sources]

    @property
    def found(self) -> int:
        return sum(source.found for source in self.sources)


class Ledger:
    """Read once; after that, a source costs the same however many there are.

    A source that two entries list belongs to the later one, so that saving one entry moves it.
    """

    def __init__(self, folder: Folder, upgrade: Upgrade = dict) -> None:
        self._folder = folder
        self._batches: dict[int, Batch] = {}
        self._homes: dict[str, tuple[int, SourceRecord]] = {}
        self._placed: dict[str, tuple[str, Split]] = {}
        self._splits: dict[str | None, Counter[Split]] = defaultdict(
            Counter
        )  # by group, and under None of all
        names = [
            f"{LEDGER}/{each.base_name}"
            for each in folder.entries(LEDGER)
            if re.fullmatch(r"\d+\.json", each.base_name)
        ]
        with ThreadPoolExecutor(1 if folder.is_local else 16) as pool:
            for batch in pool.map(partial(_read_entry, folder, upgrade), names):
                self._index(batch)

    def __iter__(self) -> Iterator[SourceRecord]:
        return (source for batch in self.batches for source in batch.sources)

    @property
    def batches(self) -> list[Batch]:
        return list(self._batches.values())

    def batch(self, number: int) -> Batch | None:
        return self._batches.get(number)

    def get(self, source_id: str) -> SourceRecord | None:
        return self._homes[source_id][1] if source_id in self._homes else None

    def batch_of(self, source_id: str) -> Batch:
        return self._batches[self._homes[source_id][0]]

    @property
    def next_number(self) -> int:
        return next(reversed(self._batches), -1) + 1

    @property
    def shard_hashes(self) -> str:
        """Changes whenever the samples do."""
        return "".join(batch.files["samples"].sha256 for batch in self.batches if "samples" in batch.files)

    def save(self, batch: Batch) -> None:
        for name in entry_names(f"{batch.number:06d}"):
            write_record(self._folder, name, batch)
        self._index(batch)

    def forget(self, source_ids: Iterable[str]) -> None:
        """Take sources out of their batches, whose rows of theirs remain to be pruned."""
        for batch in self._evict(source_ids):
            self.save(batch)

    def split_of(self, group: str) -> Split | None:
        """That of most of its sources, since a user may have put single ones elsewhere."""
        return next((split for split, count in self._splits[group].most_common(1) if count), None)

    def assign_splits(self, sources: Sequence[SourceRecord], with_motion: bool = False) -> None:
        """Give each source with samples or sequences its group's split. The first three groups fill all
        splits, and later ones go 8:1:1 by hash."""
        for source in sorted(sources, key=lambda source: source.split is None):
            if (source.kept or (with_motion and (source.found or source.sequences))) and not source.split:
                tenth = int(hashlib.sha256(source.split_group.encode()).hexdigest(), 16) % 10
                choices: list[Split] = [split for split in get_args(Split) if not self._splits[None][split]]
                choices.append("train" if tenth < 8 else "val" if tenth == 8 else "test")
                source.split = self.split_of(source.split_group) or choices[0]
            self._note_split(source)

    def _note_split(self, source: SourceRecord) -> None:
        if earlier := self._placed.pop(source.id, None):
            for group in (earlier[0], None):
                self._splits[group][earlier[1]] -= 1
        if source.split:
            self._placed[source.id] = (source.split_group, source.split)
            for group in (source.split_group, None):
                self._splits[group][source.split] += 1

    def _evict(self, source_ids: Iterable[str]) -> list[Batch]:
        leaving = {each: self._homes.pop(each)[0] for each in set(source_ids) if each in self._homes}
        changed = [self._batches[number] for number in set(leaving.values())]
        for batch in changed:
            batch.sources = [source for source in batch.sources if source.id not in leaving]
            batch.has_evicted_rows = True
        return changed

    def _index(self, batch: Batch) -> None:
        if batch.number not in self._batches:
            self._evict(batch.source_ids)
        self._batches[batch.number] = batch
        for source in batch.sources:
            self._homes[source.id] = (batch.number, source)
            self._note_split(source)


def entry_names(stem: str) -> tuple[str, str]:
    """A batch's entry, and its spare. That lies beside the hands, hidden from their readers."""
    return f"{LEDGER}/{stem}.json", f"hands/.{stem}.json"


def spare_entries(folder: Folder) -> list[str]:
    """The numbers of those that have one, as in their names."""
    return [
        found[1]
        for each in folder.entries("hands")
        if (found := re.fullmatch(r"\.(\d+)\.json", each.base_name))
    ]


def restore_entries(folder: Folder) -> None:
    """Put the spare in the place of each entry that is missing or damaged."""
    for entry, spare in map(entry_names, spare_entries(folder)):
        if not _is_readable(folder, entry) and _is_readable(folder, spare):
            folder.write(entry, folder.read(spare))


def _is_readable(folder: Folder, name: str) -> bool:
    with suppress(OSError, UsageError):
        return bool(read_record(folder, name, Batch))
    return False


def _read_entry(folder: Folder, upgrade: Upgrade, name: str) -> Batch:
    try:
        return read_record(folder, name, Batch, upgrade)
    except UsageError as error:
        if not folder.exists(entry_names(PurePosixPath(name).stem)[1]):
            raise UsageError(f"{error}, and has no spare; copy it back from a backup") from None
        raise DamageError(folder.uri, name, "is damaged") from None
