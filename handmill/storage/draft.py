"""Changing a batch so that a kill at any moment leaves it either as it was or as it was to be.

New files are staged first. Saving the ledger's entry, with their hashes, then makes the change. Last they
move into place, which the next writer finishes if this one cannot.
"""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from handmill.storage.folder import Folder
from handmill.storage.ledger import KINDS, Batch, Kind, Ledger, StoredFile
from handmill.storage.tables import ROW_GROUP, write_tables

PARTS = "parts"
DRAFTS = f"{PARTS}/drafts"
_OUTCOME_ROW_GROUP = 1 << 16


@dataclass
class Draft:
    """A batch of one's own to change, and its new files."""

    batch: Batch
    staged: dict[Kind, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.batch, self.staged = self.batch.model_copy(deep=True), dict(self.staged)

    def copy(self) -> Self:
        return replace(self)

    def file(self, kind: Kind) -> str:
        """Where the newest version lies."""
        return self.staged.get(kind) or self.batch.file(kind)

    def write(self, folder: Folder, kind: Kind, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        name = f"{_staging(self.batch.number)}/{uuid.uuid4().hex}"
        write_tables(folder, name, schema, tables, _OUTCOME_ROW_GROUP if kind == "outcomes" else ROW_GROUP)
        self.staged[kind] = name
        self.batch.files[kind] = StoredFile.of(folder, name)

    def drop(self, *kinds: Kind) -> None:
        for kind in kinds:
            self.staged.pop(kind, None)
            self.batch.files.pop(kind, None)

    def commit(self, folder: Folder, ledger: Ledger) -> None:
        folder.write(f"{_staging(self.batch.number)}/begun", b"", durable=False)
        ledger.save(self.batch)
        _put_in_place(folder, self.batch, self.staged)


def drafted(folder: Folder) -> set[int]:
    """The numbers of the batches that a writer is changing, or was when it was stopped."""
    return {int(entry.base_name) for entry in folder.entries(DRAFTS) if entry.base_name.isdigit()}


def recover(folder: Folder, ledger: Ledger) -> None:
    """Finish the changes that the ledger has, and discard the others."""
    for number in drafted(folder):
        if batch := ledger.batch(number):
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
