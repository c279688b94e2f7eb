"""An annotation project on disk, format version 2.

`project.json` describes the sequence, and is written last. `frames.sqlite` holds each frame's crop, the
person's marks and the latest solution; every change to it is one transaction. Version 1 differs only
in naming MANO by its path, and becomes version 2 with its first change.
"""

import zlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import BaseModel, Field

from handmill.annotation.database import LATER_TABLES, Database, from_blob, to_blob
from handmill.annotation.depth.crop import Crop, mirror
from handmill.annotation.depth.points import Camera
from handmill.annotation.depth.sensor import Sensor
from handmill.annotation.depth.sequence import Depth, DepthFile
from handmill.annotation.outcome import Outcome
from handmill.annotation.terms.marks import Marks
from handmill.errors import UsageError
from handmill.fitting.solver.rig import Shape
from handmill.hand.model import HandModel, find_model, load_model
from handmill.storage.folder import Folder
from handmill.storage.records import read_description, write_record

FORMAT_VERSION = 2
INFO, DATABASE = "project.json", "frames.sqlite"
_A_PROJECT = "an annotation project from `handmill annotate new`"

Basis = dict[int, int]  # for each frame with a hand, a digest of its crop's place and its confirmed marks


class Info(BaseModel):
    """`id` comes from the frames' content. `references` are the frames to annotate, most useful first."""

    format_version: int = FORMAT_VERSION
    id: str
    title: str
    frames: int
    width: int
    height: int
    intrinsics: tuple[float, float, float, float]
    unit_mm: float | None
    fps: float
    is_left: bool
    model_sha256: str | None = None  # of MANO
    model_of_version_1: Path | None = Field(None, validation_alias="model", exclude=True)
    references: list[int]
    color: str | None = None  # the aligned colour frames, relative to the project
    sensor: Sensor = Sensor()  # as the latest solve measured it


@dataclass(frozen=True, eq=False)
class Solution:
    """A row for each frame that had a hand. `basis` is what it was solved from, if that is known."""

    shape: Shape
    frames: Int[np.ndarray, " rows"]
    poses: Float[np.ndarray, "rows 36"]
    uncertainty_mm: Float[np.ndarray, " rows"]
    outcomes: Int[np.ndarray, " rows"]
    basis: Basis | None = None
    sensor: Sensor = Sensor()  # noqa: RUF009

    @property
    def fits(self) -> Bool[np.ndarray, " rows"]:
        return np.asarray(self.outcomes == Outcome.LABELLED)

    def least_certain(self, besides: list[int]) -> int | None:
        is_open = ~np.isin(self.frames, besides)
        return int(self.frames[is_open][self.uncertainty_mm[is_open].argmax()]) if is_open.any() else None


def camera_of(intrinsics: tuple[float, float, float, float]) -> Camera:
    fx, fy, cx, cy = intrinsics
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.info = _read_info(self.folder)
        self.K = camera_of(self.info.intrinsics)
        self.database = Database(self.folder / DATABASE)

    def __enter__(self) -> "Project":
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"database": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another process opens the database for itself."""
        vars(self).update(state, database=Database(state["folder"] / DATABASE))

    @cached_property
    def model(self) -> HandModel:
        sha256 = self.info.model_sha256
        return find_model(sha256) if sha256 else load_model(self.info.model_of_version_1)

    @property
    def mirror(self) -> Float[np.ndarray, "3"]:
        return mirror(self.info.is_left)

    def update(self, **changes: Any) -> None:
        """Change these fields alone, since another process may have changed others."""
        changes["format_version"] = FORMAT_VERSION
        if self.info.model_of_version_1:
            changes["model_sha256"] = self.model.sha256
        write_info(self.folder, _read_info(self.folder).model_copy(update=changes))
        self.info = self.info.model_copy(update=changes)

    def for_writing(self) -> Database:
        if self.info.format_version < FORMAT_VERSION:
            self.update()
        with self.database.alone() as connection:
            if not self.database.has_later_tables:
                for statement in LATER_TABLES:
                    connection.execute(statement)
                if connection.execute("INSERT INTO written SELECT '' FROM shape").rowcount:
                    connection.executemany("INSERT INTO basis VALUES (?, ?)", self.basis().items())
        return self.database

    def reread(self) -> None:
        """Take in what another process has changed in the description."""
        self.info = _read_info(self.folder)

    def depth(self, frame: int) -> Depth:
        """The whole frame. Only moving a crop needs it; all else works without the original files."""
        path, layer = self.of_frame(frame, "SELECT path, layer FROM frames WHERE frame = ?")
        return DepthFile(self.folder / path, layer).read(self.info.unit_mm)

    def crop(self, frame: int) -> Crop | None:
        centre, png = self.of_frame(frame, "SELECT centre, crop FROM hands WHERE frame = ?")
        if centre is None:
            return None
        codes = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)
        return Crop(np.asarray(codes), from_blob(centre), self.K, self.info.is_left, self.info.sensor)

    def is_located_by_person(self, frame: int) -> bool:
        return bool(self.database.select("SELECT 1 FROM hands WHERE frame = ? AND by_person", frame))

    def marks(self) -> dict[int, Marks]:
        rows = self.database.select("SELECT frame, marks FROM marks ORDER BY frame")
        return {frame: Marks.model_validate_json(marks) for frame, marks in rows}

    def save_marks(self, frame: int, marks: Marks) -> None:
        self.save_all_marks({frame: marks})

    def save_all_marks(self, marks: Mapping[int, Marks]) -> None:
        rows = ((int(frame), each.model_dump_json(exclude_none=True)) for frame, each in marks.items())
        with self.for_writing().transaction() as connection:
            connection.executemany("REPLACE INTO marks VALUES (?, ?)", rows)

    def basis(self, frames: range | None = None) -> Basis:
        """What a solve would rest on now, in these frames or in all."""
        frames = frames or range(self.info.frames)
        rows = self.database.select(
            "SELECT frame, centre, iif(json_extract(marks, '$.confirmed'), marks, '') FROM hands "
            "LEFT JOIN marks USING (frame) WHERE centre IS NOT NULL AND frame BETWEEN ? AND ?",
            frames[0],
            frames[-1],
        )
        return {frame: zlib.crc32(centre + marks.encode()) for frame, centre, marks in rows}

    def written_to(self) -> str | None:
        """The dataset that got the latest solution. Where that was not noted yet, the project's own."""
        query = "SELECT dataset FROM written" if self.database.has_later_tables else "SELECT '' FROM shape"
        return next((dataset or self._own_dataset for (dataset,) in self.database.select(query)), None)

    def note_written(self, dataset: str) -> None:
        """The project's own is noted as an empty name, since it moves with the project."""
        with self.for_writing().transaction() as connection:
            connection.execute("DELETE FROM written")
            connection.execute(
                "INSERT INTO written VALUES (?)", ("" if dataset == self._own_dataset else dataset,)
            )

    @property
    def _own_dataset(self) -> str:
        return Folder.at(self.folder / "dataset").uri

    def solution(self) -> Solution | None:
        """The latest solution, unless it was for another hand model or side."""
        shapes = self.database.select(
            "SELECT betas, joints_mm, skin_mm FROM shape WHERE solved_for = ?", self._solved_for
        )
        if not shapes:
            return None
        frames, poses, uncertainty, outcomes = zip(
            *self.database.select("SELECT * FROM poses ORDER BY frame"), strict=True
        )
        betas, joints_mm, skin_mm = map(from_blob, shapes[0])
        shape = Shape(betas, joints_mm.reshape(-1, 3), skin_mm)
        stacked = from_blob(b"".join(poses)).reshape(len(frames), -1)
        basis = dict(self.database.select("SELECT * FROM basis")) if self.database.has_later_tables else None
        return Solution(
            shape,
            np.array(frames),
            stacked,
            np.array(uncertainty),
            np.array(outcomes),
            basis,
            self.info.sensor,
        )

    def save_solution(self, solution: Solution) -> None:
        self.update(sensor=solution.sensor)
        shape = self._solved_for, *map(to_blob, astuple(solution.shape))
        scores = solution.uncertainty_mm.tolist(), solution.outcomes.tolist()
        rows = zip(solution.frames.tolist(), map(to_blob, solution.poses), *scores, strict=True)
        with self.for_writing().transaction() as connection:
            for table in ("shape", "poses", "basis", "written"):
                connection.execute(f"DELETE FROM {table}")
            connection.executemany(
                "INSERT INTO basis VALUES (?, ?)", (solution.basis or self.basis()).items()
            )
            connection.execute("INSERT INTO shape VALUES (?, ?, ?, ?)", shape)
            connection.executemany("INSERT INTO poses VALUES (?, ?, ?, ?)", rows)

    def of_frame(self, frame: int, query: str) -> Any:
        if not 0 <= frame < self.info.frames:
            raise UsageError(f"there is no frame {frame}: the last is {self.info.frames - 1}")
        return self.database.select(query, int(frame))[0]

    @property
    def _solved_for(self) -> str:
        return f"{'left' if self.info.is_left else 'right'} {self.model.sha256}"


def _read_info(folder: Path) -> Info:
    return read_description(Folder.at(folder), INFO, Info, FORMAT_VERSION, of=_A_PROJECT)


def write_info(folder: Path, info: Info) -> None:
    write_record(Folder.at(folder), INFO, info)
