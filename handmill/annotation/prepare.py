"""Starting a project: find the hand in each frame, crop it, and choose the references."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import numpy as np

from handmill.annotation.depth.locate import Point, choose_hands, find_candidates, follow_hand, point_at
from handmill.annotation.depth.sequence import Depth, DepthFile, list_frames
from handmill.annotation.depth.similarity import choose_references, neighbour_graph
from handmill.annotation.progress import Progress, reported, silent
from handmill.annotation.project import (
    DATABASE,
    INFO,
    Database,
    Info,
    Project,
    StoredHand,
    camera_of,
    write_info,
)
from handmill.annotation.settings import Recording
from handmill.errors import UsageError
from handmill.hand.model import load_model
from handmill.threads import in_parallel, one_thread

T = TypeVar("T")

_UNFINISHED = "unfinished.sqlite"
_SAME_PLACE_MM = 30
log = logging.getLogger(__name__)


@one_thread()
def create_project(
    folder: Path, inputs: Sequence[Path], recording: Recording, progress: Progress = silent
) -> Info:
    folder = folder.expanduser().resolve()
    if (folder / INFO).exists():
        raise UsageError(f"{folder} already holds a project: continue it with `handmill annotate edit`")
    files = list_frames([path.expanduser() for path in inputs])
    height, width = files[0].read(recording.unit_mm).shape
    _check_centre(recording, width, height)
    model = load_model(recording.model)
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / DATABASE).exists():
        raise UsageError(
            f"{folder} holds a {DATABASE} but no {INFO}: restore that file, or use another folder"
        )
    (unfinished := folder / _UNFINISHED).unlink(missing_ok=True)
    try:
        with closing(Database(unfinished, create=True)) as database:
            with database.transaction() as connection:
                paths = (os.path.relpath(file.path.resolve(), folder) for file in files)
                rows = zip(range(len(files)), paths, (file.layer for file in files), strict=True)
                connection.executemany("INSERT INTO frames VALUES (?, ?, ?)", rows)
            database.save_hands(_found_hands(files, recording, (height, width), progress))
            references, identity = _references(database, recording.share), _identity(database)
        unfinished.replace(folder / DATABASE)
    finally:
        unfinished.unlink(missing_ok=True)
    info = Info(
        id=identity,
        title=(
            files[0].path if len({file.path for file in files}) == 1 else files[0].path.resolve().parent
        ).name,
        frames=len(files),
        width=width,
        height=height,
        is_left=recording.left,
        model_sha256=model.sha256 if recording.model else None,
        references=references,
        **recording.model_dump(include={"intrinsics", "unit_mm", "fps"}),
    )
    write_info(folder, info)
    return info


def relocate(project: Project, frame: int, pixel: tuple[float, float] | None) -> int:
    """Centre a frame's crop on a click, and follow that hand both ways in time for as long as it was missed.

    Without a pixel, the frame shows no hand. Returns how many frames changed.
    """
    depth = project.depth(frame)
    centre = None if pixel is None else point_at(depth, project.K, np.array(pixel))
    if pixel is not None and centre is None:
        raise UsageError("There is no depth at that point: click on the middle of the hand")
    hands = [(frame, StoredHand.of(depth, centre, project.K))]
    if centre is not None:
        hands += _followed(project, range(frame + 1, project.info.frames), centre)
        hands += _followed(project, range(frame - 1, -1, -1), centre)
    project.for_writing().save_hands(hands, by_person=frame)
    return len(hands)


def _followed(project: Project, frames: range, centre: Point) -> Iterator[tuple[int, StoredHand]]:
    for frame in frames:
        depth, stored = project.depth(frame), project.crop(frame)
        if project.is_located_by_person(frame) or (found := follow_hand(depth, project.K, centre)) is None:
            return
        if stored and np.linalg.norm(stored.centre - found) < _SAME_PLACE_MM:
            return
        yield frame, StoredHand.of(depth, centre := found, project.K)


def _found_hands(
    files: list[DepthFile], recording: Recording, size: tuple[int, int], progress: Progress
) -> Iterator[tuple[int, StoredHand]]:
    K = camera_of(recording.intrinsics)

    def read(frame: int) -> Depth:
        if (depth := files[frame].read(recording.unit_mm)).shape != size:
            raise UsageError(
                f"{files[frame].path} has {depth.shape[::-1]} pixels, but the first {size[::-1]}"
            )
        return depth

    def each_frame(work: Callable[[int], T], stage: str) -> Iterator[T]:
        return in_parallel(work, reported(range(len(files)), stage, progress))

    centres = choose_hands(list(each_frame(lambda frame: find_candidates(read(frame), K), "Finding hands")))
    return enumerate(each_frame(lambda frame: StoredHand.of(read(frame), centres[frame], K), "Cropping"))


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
