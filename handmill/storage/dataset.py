"""A dataset: its description, its ledger, and the right to write to it."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from handmill.errors import UsageError
from handmill.hand.model import HandModel, find_model, load_model
from handmill.storage import version1
from handmill.storage.claim import claim
from handmill.storage.draft import PARTS, recover
from handmill.storage.folder import STAGING, Folder
from handmill.storage.ledger import FORMAT_VERSION, KINDS, LEDGER, Ledger, Origin
from handmill.storage.records import read_description, write_record

INFO = "dataset.json"
FACES = "faces.npy"
SHARDS = "samples"
# Stands in while there is no sample, so that readers still find the columns.
EMPTY_SHARD = f"{SHARDS}/empty.parquet"
VIDEOS = "kept_videos"
OVERLAYS = "overlays"
DOWNLOADS = "downloads"
CONTACT_SHEET = "contact_sheet.jpg"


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
    def edit(cls, location: str | Path) -> Iterator["Dataset"]:
        """Open to write, as the only writer: mend what a killed one left, and migrate an older format."""
        folder = cls.open(location).folder
        with claim(folder) as name:
            dataset = cls(folder, _read_info(folder), name)
            for entry in folder.entries(STAGING):
                folder.delete(f"{STAGING}/{entry.base_name}")
            recover(folder, dataset.ledger)
            dataset.update(format_version=FORMAT_VERSION)  # first, so that an older handmill keeps out
            version1.migrate(folder, dataset.ledger)
            yield dataset

    @classmethod
    @contextmanager
    def create_or_edit(
        cls, location: str | Path, model: HandModel | None = None, origin: Origin = "collect"
    ) -> Iterator["Dataset"]:
        """Like `edit`, to add hands of that model and origin. Creates the dataset if there is none."""
        model = model or load_model()
        cls.create(location, Info(model=ModelInfo.of(model))).require_model(model)
        with cls.edit(location) as dataset:
            dataset.require_origin(origin)
            if not dataset.folder.exists(FACES):
                np.save(faces := io.BytesIO(), model.faces)
                dataset.folder.write(FACES, faces.getvalue())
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

    def owns(self, path: str) -> bool:
        """Whether a run wrote that picture or video, which is then no input even in a folder of inputs."""
        made = (CONTACT_SHEET, OVERLAYS, VIDEOS, DOWNLOADS)
        return f"{path}/".startswith(tuple(f"{self.folder.path(name)}/" for name in made))

    def has_removed(self, identity: str) -> bool:
        return tombstone(identity) in self.info.removed

    def require_model(self, model: HandModel) -> None:
        if model.sha256 != (own := self.info.model).sha256:
            raise UsageError(
                f"{self.folder.uri} holds meshes of {own.name} ({own.sha256[:12]}) and cannot mix in "
                f"{model.name} ({model.sha256[:12]}); use the same --model as before, or another --out"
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
    # Runs clear and overwrite these, so none may hold files of the user's.
    for name in (*KINDS, LEDGER, PARTS, DOWNLOADS, STAGING):
        names = [entry.base_name for entry in folder.entries(name)]
        if any(name != STAGING or len(each) != 32 for each in names) and not folder.exists(INFO):
            raise UsageError(
                f"{folder.uri} is not a handmill dataset but has a {name} folder; use another --out"
            )
    with claim(folder):
        if not folder.exists(INFO):
            write_record(folder, INFO, info)
