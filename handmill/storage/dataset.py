"""A dataset: its description, its ledger, and the right to write to it."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import BaseModel

from handmill.errors import DamageError, UsageError
from handmill.hand.model import HandModel, find_model, load_model
from handmill.storage import version1
from handmill.storage.claim import claim
from handmill.storage.draft import drafted, recover
from handmill.storage.folder import Folder
from handmill.storage.layout import FACES, INFO
from handmill.storage.ledger import (
    FORMAT_VERSION,
    KINDS,
    Ledger,
    Origin,
    SourceRecord,
    StoredFile,
    entry_names,
    restore_entries,
    spare_entries,
)
from handmill.storage.ownership import require_room_for_dataset
from handmill.storage.records import read_description, write_record
from handmill.storage.tables import row_count


class ModelInfo(BaseModel):
    name: str
    sha256: str
    licence: str

    @classmethod
    def of(cls, model: HandModel) -> "ModelInfo":
        return cls(name=model.name, sha256=model.sha256, licence=model.licence)


class Change(BaseModel):
    """What a run did to a source that the dataset had already, and its samples before and after."""

    source_id: str
    what: str
    before: int
    after: int


class Info(BaseModel):
    """`settings` are for sources to come, and `changes` those of the latest run that made any.

    `removed` holds only hashes, which keep a source out.
    """

    format_version: int = FORMAT_VERSION
    model: ModelInfo
    settings: dict[str, Any] = {}
    changes: list[Change] = []
    removed: set[str] = set()


def tombstone(identity: str) -> str:
    """What is left of a removed source's id or digest."""
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


@dataclass
class Dataset:
    """`claim` names the writer's claim file; a reader has none."""

    folder: Folder
    info: Info
    claim: str = ""

    @classmethod
    def open(cls, location: str | Path) -> "Dataset":
        """Open to read."""
        folder = Folder.at(location)
        return cls(folder, _read_info(folder))

    @classmethod
    def create(cls, location: str | Path, info: Info) -> "Dataset":
        """Open to read, after making an empty dataset if there is none."""
        folder = Folder.at(location)
        try:
            if not folder.exists(INFO):
                _create(folder, info)
        except OSError as error:
            raise UsageError(f"cannot write a dataset to {folder.uri}: {error}") from None
        return cls.open(location)

    @classmethod
    @contextmanager
    def edit(cls, location: str | Path, to_repair: bool = False) -> Iterator["Dataset"]:
        """Open to write, as the only writer: mend what a killed one left, and migrate an older format.

        A damaged dataset is refused, unless it is opened `to_repair`. The caller then migrates it.
        """
        folder = cls.open(location).folder
        with claim(folder) as name:
            dataset = cls(folder, _read_info(folder), name)
            folder.clear_staging()
            if to_repair:
                restore_entries(folder)
            recover(folder, dataset.ledger)
            if not to_repair:
                dataset.require_whole()
            if dataset.info.format_version == 1:
                version1.clear_leftovers(folder, dataset.ledger)
                dataset.update(format_version=FORMAT_VERSION)  # now, so that an older handmill keeps out
            if not to_repair:
                version1.migrate(folder, dataset.ledger)
            yield dataset

    @classmethod
    @contextmanager
    def create_or_edit(
        cls, location: str | Path, model: HandModel | None = None, origin: Origin = "collect"
    ) -> Iterator["Dataset"]:
        """Like `edit`, to add hands of that model and origin. Creates the dataset if there is none."""
        model = model or load_model()
        opened = cls.create(location, Info(model=ModelInfo.of(model)))
        opened.require_model(model)
        if opened.info.format_version < FORMAT_VERSION:  # a call that is refused must not migrate it
            opened.require_origin(origin)
        with cls.edit(location) as dataset:
            dataset.require_origin(origin)
            if not dataset.folder.exists(FACES):
                dataset.write_faces(model)
            yield dataset

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.folder, partial(version1.upgraded_batch, self.folder, self.info.settings))

    @cached_property
    def faces(self) -> np.ndarray:
        return np.asarray(np.load(io.BytesIO(self.folder.read(FACES))))

    @cached_property
    def model(self) -> HandModel:
        """The model that the parameters belong to. MANO is not copied in, so it must still be in place."""
        return find_model(self.info.model.sha256)

    def write_faces(self, model: HandModel) -> None:
        np.save(faces := io.BytesIO(), model.faces)
        self.folder.write(FACES, faces.getvalue())

    def require_whole(self) -> "Dataset":
        """Check by names and sizes that the files are those of the ledger. `verify` reads their bytes."""
        if self._first_fault():
            del self.ledger  # a run may have been at work between the two listings
            if fault := self._first_fault():
                raise fault
        return self

    def _first_fault(self) -> UsageError | None:
        folder = self.folder
        sizes = {f"{kind}/{entry.base_name}": entry.size for kind in KINDS for entry in folder.entries(kind)}
        spares, ledger, changing = spare_entries(folder), self.ledger, drafted(folder)
        for batch in ledger.batches:
            is_changing = batch.number in changing or version1.is_changing(batch)
            for kind in KINDS:
                size, file = sizes.pop(batch.file(kind), None), batch.files.get(kind)
                if file and not is_changing and not self._has_size(batch.file(kind), file, size):
                    return DamageError(
                        folder.uri, batch.file(kind), "is missing" if size is None else "is damaged"
                    )
        if self.info.format_version == 1:
            sizes.pop(version1.uncommitted_hands(ledger), None)
        if lost := [entry_names(stem)[0] for stem in spares if not ledger.batch(int(stem))]:
            return DamageError(folder.uri, lost[0], "is missing")
        if unlisted := [name for name in sizes if re.fullmatch(r"\w+/\d+\.parquet", name)]:
            entry = entry_names(PurePosixPath(unlisted[0]).stem)[0]
            remedy = f"copy {entry} back from a backup, or move out the files that `handmill verify` lists"
            return UsageError(f"{folder.uri}/{unlisted[0]} is not in the ledger; {remedy}")
        return None

    def _has_size(self, name: str, file: StoredFile, size: int | None) -> bool:
        """Version 1 noted no sizes, but a file that was cut has lost its footer."""
        return size == file.size if file.size is not None else row_count(self.folder, name) is not None

    def has_removed(self, identity: str) -> bool:
        return tombstone(identity) in self.info.removed

    def keeps_out(self, source: SourceRecord) -> bool:
        """Whether the source was removed, under its id or as a file with its bytes."""
        return self.has_removed(source.id) or self.has_removed(source.digest or "")

    def require_model(self, model: HandModel) -> None:
        if model.sha256 != (own := self.info.model).sha256:
            raise UsageError(
                f"{self.folder.uri} holds meshes of {own.name} ({own.sha256[:12]}) and cannot mix in "
                f"{model.name} ({model.sha256[:12]}); use the same --model as before, another --out, "
                "or `handmill convert`"
            )

    def require_origin(self, origin: Origin) -> None:
        """A network must not come to learn from its own predictions, as if they were labels."""
        if any(
            each.found and (each.origin == "predict") != (origin == "predict") for each in self.ledger.batches
        ):
            held, other = ("labels", "predictions") if origin == "predict" else ("predictions", "labels")
            raise UsageError(f"{self.folder.uri} holds {held} and cannot mix in {other}; use another --out")

    def update(self, **changes: Any) -> None:
        if (info := self.info.model_copy(update=changes)) != self.info:
            write_record(self.folder, INFO, info)
            self.info = info


def _read_info(folder: Folder) -> Info:
    return read_description(folder, INFO, Info, FORMAT_VERSION, "a handmill dataset", version1.upgraded_info)


def _create(folder: Folder, info: Info) -> None:
    require_room_for_dataset(folder)
    with claim(folder):
        if not folder.exists(INFO):
            write_record(folder, INFO, info)
