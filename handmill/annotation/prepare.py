"""Starting a project: find the hand in each frame, crop it, and choose the references."""

import hashlib
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from handmill.annotation.database import Database, StoredHand
from handmill.annotation.depth.background import SAMPLED_FRAMES, Background
from handmill.annotation.depth.locate import Candidates, choose_hands, find_candidates
from handmill.annotation.depth.points import Camera, Point
from handmill.annotation.depth.sequence import Depth, DepthFile, list_frames
from handmill.annotation.depth.similarity import choose_references, neighbour_graph
from handmill.annotation.depth.units import check_unit
from handmill.annotation.progress import Progress, reported, silent
from handmill.annotation.project import DATABASE, INFO, Info, camera_of, write_info
from handmill.annotation.proposals import detect, open_colour
from handmill.annotation.settings import Recording
from handmill.errors import UsageError
from handmill.hand.model import load_model
from handmill.threads import in_parallel, one_thread

T = TypeVar("T")

_SAMPLED_PIXELS = 110_000_000  # bounds the memory for very large frames
_UNFINISHED = "unfinished.sqlite"
log = logging.getLogger(__name__)


@one_thread()
def create_project(
    folder: Path, inputs: Sequence[Path], recording: Recording, progress: Progress = silent
) -> Info:
    _require_unused(folder := folder.expanduser().resolve())
    files, K = list_frames([path.expanduser() for path in inputs]), camera_of(recording.intrinsics)
    height, width = files[0].read(recording.unit_mm).shape
    _check_centre(recording, width, height)
    model, frames = load_model(recording.model), _Frames(files, recording.unit_mm, (height, width))
    color = recording.color and recording.color.expanduser().resolve()
    video = color and open_colour(color, len(files), (width, height), recording.fps)
    background = _background(frames, K)

    def foreground(frame: int) -> Depth:
        return background.removed_from(frames.read(frame))

    detected = video and detect(video, foreground, K, recording.left, progress)
    with _new_database(folder, files) as database:
        known = detected.centres if detected else [None] * len(files)
        database.save_hands(_found_hands(foreground, K, known, progress))
        references, identity = _references(database, recording.share), _identity(database)
        background.save(folder)
        if detected:
            detected.proposals.save(folder)
    info = Info(
        id=identity,
        title=(
            files[0].path if len({file.path for file in files}) == 1 else files[0].path.resolve().parent
        ).name,
        frames=len(files),
        width=width,
        height=height,
        is_left=detected.is_left if detected else recording.left,
        color=color and os.path.relpath(color, folder),
        model_sha256=model.sha256 if recording.model else None,
        references=references,
        **recording.model_dump(include={"intrinsics", "unit_mm", "fps"}),
    )
    write_info(folder, info)
    return info


@dataclass(frozen=True)
class _Frames:
    files: list[DepthFile]
    unit_mm: float | None
    size: tuple[int, ...]

    def read(self, frame: int) -> Depth:
        if (depth := self.files[frame].read(self.unit_mm)).shape != self.size:
            raise UsageError(
                f"{self.files[frame].path} has {depth.shape[::-1]} pixels, but the first {self.size[::-1]}"
            )
        return depth

    def sample(self) -> list[Depth]:
        count = min(SAMPLED_FRAMES, len(self.files), _SAMPLED_PIXELS // math.prod(self.size))
        return [self.read(frame) for frame in np.linspace(0, len(self.files) - 1, count).astype(int)]


def _found_hands(
    foreground: Callable[[int], Depth], K: Camera, known: Sequence[Point | None], progress: Progress
) -> Iterator[tuple[int, StoredHand]]:
    """`known` are the centres that the detector gave."""

    def candidates(frame: int) -> Candidates:
        centre = known[frame]
        return find_candidates(foreground(frame), K) if centre is None else np.array([[*centre, 0]])

    def each_frame(work: Callable[[int], T], stage: str) -> Iterator[T]:
        return in_parallel(work, reported(range(len(known)), stage, progress))

    centres = choose_hands(list(each_frame(candidates, "Finding hands")))
    return enumerate(
        each_frame(lambda frame: StoredHand.of(foreground(frame), centres[frame], K), "Cropping")
    )


@contextmanager
def _new_database(folder: Path, files: list[DepthFile]) -> Iterator[Database]:
    """It takes its name only once it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    (unfinished := folder / _UNFINISHED).unlink(missing_ok=True)
    try:
        with closing(Database(unfinished, create=True)) as database:
            with database.transaction() as connection:
                paths = (os.path.relpath(file.path.resolve(), folder) for file in files)
                rows = zip(range(len(files)), paths, (file.layer for file in files), strict=True)
                connection.executemany("INSERT INTO frames VALUES (?, ?, ?)", rows)
            yield database
        unfinished.replace(folder / DATABASE)
    finally:
        unfinished.unlink(missing_ok=True)


def _require_unused(folder: Path) -> None:
    if (folder / INFO).exists():
        raise UsageError(f"{folder} already holds a project: continue it with `handmill annotate edit`")
    if (folder / DATABASE).exists():
        raise UsageError(
            f"{folder} holds a {DATABASE} but no {INFO}: restore that file, or use another folder"
        )


def _background(frames: _Frames, K: Camera) -> Background:
    sample = frames.sample()
    if frames.unit_mm and not frames.files[0].is_packed:
        check_unit(sample, frames.unit_mm)
    return Background.learn(sample, K)


def _references(database: Database, share: float) -> list[int]:
    frames, descriptors = database.hands()
    if not len(frames):
        raise UsageError("no frame shows anything the size of a hand: check the unit and the intrinsics")
    if missing := database.select("SELECT frame FROM hands WHERE centre IS NULL"):
        log.warning("%d frames show no hand; the first is frame %d.", len(missing), missing[0][0])
    return [
        int(frames[row])
        for row in choose_references(neighbour_graph(descriptors), max(int(share * len(frames)), 1))
    ]


def _identity(database: Database) -> str:
    centres = database.select("SELECT centre FROM hands WHERE centre IS NOT NULL ORDER BY frame")
    rounded = np.frombuffer(b"".join(row[0] for row in centres), "<f8").round(1)
    return "depth-" + hashlib.sha256(rounded.tobytes()).hexdigest()[:16]


def _check_centre(recording: Recording, width: int, height: int) -> None:
    cx, cy = recording.intrinsics[2:]
    if not (-width < cx < 2 * width and -height < cy < 2 * height):
        raise UsageError(f"the centre ({cx:g}, {cy:g}) is far outside a frame of {width} x {height} pixels")
