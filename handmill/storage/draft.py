"""Changing a batch so that a kill at any moment leaves it either as it was or as it was to be.

New files are staged first. Saving the ledger's entry, with their hashes, then makes the change. Last they
move into place, which the next writer finishes if this one cannot.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from handmill.errors import DamageError
from handmill.storage.folder import Folder
from handmill.storage.layout import PARTS
from handmill.storage.ledger import FORMAT_VERSION, KINDS, Batch, Kind, Ledger, StoredFile
from handmill.storage.schema import to_table
from handmill.storage.tables import ROW_GROUP, read_schema, stream_tables, write_tables

DRAFTS = f"{PARTS}/drafts"
ROW_GROUPS = {"outcomes": 1 << 16, "frames": 1024, "texts": 1024, "sequences": 1024}


@dataclass
class Draft:
    """A batch of one's own to change, and its new files."""

    batch: Batch
    staged: dict[Kind, str] = field(default_factory=dict)
    sound: frozenset[Kind] = frozenset()

    def __post_init__(self) -> None:
        batch, self.staged = self.batch, dict(self.staged)
        own = {"sources": [source.model_copy() for source in batch.sources]}
        self.batch = batch.model_copy(
            update=own | {"files": dict(batch.files), "seconds": dict(batch.seconds)}
        )

    def copy(self) -> Self:
        return replace(self)

    def file(self, kind: Kind) -> str:
        """Where the newest version lies."""
        return self.staged.get(kind) or self.batch.file(kind)

    def checked(self, folder: Folder, kind: Kind) -> str:
        """The same, to derive other files from. Their new hashes must not vouch for a damaged one."""
        if kind not in self.staged and kind not in self.sound:
            require_sound(folder, self.batch, kind)
            self.sound = self.sound | {kind}
        return self.file(kind)

    def write(self, folder: Folder, kind: Kind, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        name = f"{_staging(self.batch.number)}/{uuid.uuid4().hex}"
        write_tables(folder, name, schema, tables, ROW_GROUPS.get(kind, ROW_GROUP))
        self.staged[kind] = name
        self.batch.files[kind] = StoredFile.of(folder, name)

    def relabel(self, folder: Folder, kind: Kind, schema: pa.Schema | None = None) -> None:
        """Write a file again with the same rows, under its sources' present names and splits."""
        name = self.checked(folder, kind)
        schema = schema or read_schema(folder, name)
        self.write(folder, kind, schema, self.labelled(schema, stream_tables(folder, name)))

    def labelled(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        uris = {source.id: source.uri for source in self.batch.sources}
        splits = {source.id: source.split for source in self.batch.sources}
        for table in tables:
            ids = table["source_id"].to_pylist()
            yield to_table(
                schema, {"source_uri": list(map(uris.get, ids)), "split": list(map(splits.get, ids))}, table
            )

    def drop(self, *kinds: Kind) -> None:
        for kind in kinds:
            self.staged.pop(kind, None)
            self.batch.files.pop(kind, None)

    def commit(self, folder: Folder, ledger: Ledger) -> None:
        folder.write(f"{_staging(self.batch.number)}/begun", b"", durable=False)
        ledger.save(self.batch)
        _put_in_place(folder, self.batch, self.staged)


def require_sound(folder: Folder, batch: Batch, kind: Kind) -> None:
    if not folder.exists(name := batch.file(kind)) or folder.sha256(name) != batch.files[kind].sha256:
        raise DamageError(folder.uri, name, "is missing or damaged")


def drafted(folder: Folder) -> set[int]:
    """The numbers of the batches that a writer is changing, or was when it was stopped."""
    return {int(entry.base_name) for entry in folder.entries(DRAFTS) if entry.base_name.isdigit()}


def recover(folder: Folder, ledger: Ledger) -> None:
    """Finish the changes that the ledger has, and discard the others."""
    for number in drafted(folder):
        if batch := ledger.batch(number):
            if batch.format_version == FORMAT_VERSION:
                ledger.save(batch)  # its spare may lag
            names = (f"{_staging(number)}/{entry.base_name}" for entry in folder.entries(_staging(number)))
            staged = {folder.sha256(name): name for name in names}
            own = {kind: staged[file.sha256] for kind, file in batch.files.items() if file.sha256 in staged}
            _put_in_place(folder, batch, own)
        folder.delete(_staging(number))


def _put_in_place(folder: Folder, batch: Batch, staged: Mapping[Kind, str]) -> None:
    for kind in KINDS:
        if kind in staged:
            folder.move(staged[kind], batch.file(kind))
        elif kind not in batch.files:
            folder.delete(batch.file(kind))
    folder.delete(_staging(batch.number))


def _staging(number: int) -> str:
    return f"{DRAFTS}/{number:06d}"
