"""The detector's keypoints in colour frames that are aligned with the depth."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from handmill.annotation.depth.locate import Candidates, centre_behind, choose_hands, nearness
from handmill.annotation.depth.points import Camera, Point
from handmill.annotation.depth.sequence import Depth
from handmill.annotation.progress import Progress
from handmill.annotation.project import Project
from handmill.annotation.terms.marks import Mark, Marks
from handmill.detection.protocol import Hand
from handmill.detection.registry import load_detector
from handmill.detection.tracking import track_hands
from handmill.errors import SourceError, UsageError
from handmill.hand.arrays import Picture
from handmill.media.probing import Video, probe
from handmill.media.video import read_frames

Keypoints = Float[np.ndarray, "21 3"]  # x, y and their standard deviation, in the depth frame's pixels

_FILE = "proposals.npy"
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Proposals:
    """`keypoints` has every frame, with NaN where no hand was detected, or else no frame at all."""

    keypoints: Float[np.ndarray, "frames 21 3"]

    @classmethod
    def of(cls, project: Project) -> "Proposals":
        path = project.folder / _FILE
        return cls(np.load(path) if project.info.color and path.exists() else np.empty((0, 21, 3)))

    def save(self, folder: Path) -> None:
        np.save(folder / _FILE, self.keypoints)

    def __len__(self) -> int:
        return int(np.isfinite(self.keypoints[:, 0, 0]).sum())

    def at(self, frame: int) -> Keypoints | None:
        is_found = frame < len(self.keypoints) and np.isfinite(self.keypoints[frame, 0, 0])
        return self.keypoints[frame].astype(float) if is_found else None

    def marks(self, frame: int) -> Marks | None:
        if (keypoints := self.at(frame)) is None:
            return None
        return Marks(joints=tuple(Mark(pixel=(x, y)) for x, y, _ in keypoints.round(1).tolist()))


@dataclass(frozen=True, eq=False)
class Detections:
    """One hand through the sequence: its side, and where it is in the frames in which it was detected."""

    proposals: Proposals
    centres: list[Point | None]
    is_left: bool


def open_colour(path: Path, frames: int, size: tuple[int, int], fps: float) -> Video:
    """The colour frames, once they are known to match the depth's. `size` is its width and height."""
    try:
        video = probe(path, fps)
    except (SourceError, OSError) as error:
        raise UsageError(f"cannot read the colour frames in {path}: {error}") from None
    if len(video.timestamps) != frames:
        raise UsageError(f"{path} has {len(video.timestamps):,} colour frames, but the depth has {frames:,}")
    if abs(video.width * size[1] / (video.height * size[0]) - 1) > 0.01:
        raise UsageError(
            f"{path} has {video.width} x {video.height} pixels, so it is not aligned with the depth's "
            f"{size[0]} x {size[1]}"
        )
    return video


def colour_frame(project: Project, frame: int) -> Picture | None:
    """At the depth's size. None if the project has no colour frames, or they are no longer there."""
    info = project.info
    if not info.color or not (path := project.folder / info.color).exists():
        return None
    video = open_colour(path, info.frames, size := (info.width, info.height), info.fps)
    with closing(read_frames(video, [frame])) as frames:
        return np.asarray(cv2.resize(next(frames).bgr, size, interpolation=cv2.INTER_AREA))


def detect(
    video: Video, foreground: Callable[[int], Depth], K: Camera, is_left: bool, progress: Progress
) -> Detections:
    """The hand of that side, or of the other if nearly all are. Among several, the nearest is followed."""
    count, height_width = len(video.timestamps), foreground(0).shape
    scale = height_width[1] / video.width
    tracks: dict[int, list[tuple[int, Keypoints, Point, bool]]] = defaultdict(list)
    try:
        for frame, hands in track_hands(
            load_detector("builtin"), video.path, read_frames(video, range(count))
        ):
            progress("Proposing marks", frame.index / count)
            for each in hands:
                keypoints = _keypoints(each.hand, scale)
                if (centre := centre_behind(foreground(frame.index), K, keypoints[:, :2])) is not None:
                    tracks[each.track_id].append((frame.index, keypoints, centre, each.hand.is_left))
    except SourceError as error:
        raise UsageError(f"cannot read the colour frames in {video.path}: {error}") from None
    by_side: dict[bool, list[tuple[int, Keypoints, Point, bool]]] = {False: [], True: []}
    for track in tracks.values():
        by_side[2 * sum(each[3] for each in track) > len(track)] += track
    if not is_left and len(by_side[True]) > 4 * len(by_side[False]):
        log.warning("The colour frames show a left hand, so the project is one of a left hand.")
        is_left = True
    if not by_side[is_left]:
        log.warning("The detector found no %s hand in the colour frames.", "left" if is_left else "right")
    return Detections(*_one_hand([each[:3] for each in by_side[is_left]], count), is_left)


def _keypoints(hand: Hand, scale: float) -> Keypoints:
    assert hand.spread is not None
    return np.column_stack([(hand.keypoints + 0.5) * scale - 0.5, hand.spread[:, 0] * scale])


def _one_hand(found: list[tuple[int, Keypoints, Point]], count: int) -> tuple[Proposals, list[Point | None]]:
    candidates: list[Candidates] = [np.empty((0, 4))] * count
    for frame, _, centre in found:
        candidates[frame] = np.vstack([candidates[frame], [*centre, nearness(centre)]])
    centres, chosen = choose_hands(candidates), np.full((count, 21, 3), np.nan, np.float32)
    for frame, keypoints, centre in found:
        if np.array_equal(centre, np.asarray(centres[frame])):
            chosen[frame] = keypoints
    return Proposals(chosen), centres
