"""Moving a project's crops: by a click, and to where the confirmed marks say that the hand is."""

from contextlib import suppress
from itertools import pairwise

import numpy as np

from handmill.annotation.database import StoredHand, from_blob
from handmill.annotation.depth.background import Background
from handmill.annotation.depth.crop import CROP_PX, crop_from_frame
from handmill.annotation.depth.locate import centre_behind, follow_hand, point_at
from handmill.annotation.depth.points import Camera, Point
from handmill.annotation.depth.sequence import Depth
from handmill.annotation.progress import Progress, reported, silent
from handmill.annotation.project import Project
from handmill.annotation.terms.marks import Marks
from handmill.errors import UsageError
from handmill.hand.affine import moved

_SAME_PLACE_MM, _FURTHEST_STEP_MM = 55, 90  # a crop on the forearm lies further off than the first
_MARGIN_PX = 8


def relocate(project: Project, frame: int, pixel: tuple[float, float] | None) -> None:
    """Centre this frame's crop on a click. Without one, the frame shows no hand. No other frame changes."""
    depth = project.depth(frame)
    centre = None if pixel is None else point_at(depth, project.K, np.array(pixel))
    if pixel is not None and centre is None:
        raise UsageError("There is no depth at that point: click on the middle of the hand")
    marks = project.marks().get(frame, Marks())
    if marks.confirmed and centre is not None and not holds(centre, project.K, marks.pixels):
        raise UsageError("The frame's confirmed marks lie elsewhere: remove them first, or click among them")
    background = Background.load(project.folder, project.K)
    background = background.sparing(depth, np.array([pixel])) if pixel else background
    hand = StoredHand.of(background.removed_from(depth), centre, project.K)
    project.for_writing().save_hands([(frame, hand)], by_person=frame)


def follow_marks(project: Project, progress: Progress = silent) -> int:
    """Put each confirmed frame's crop on its marks, and follow that hand through the frames around it.

    Returns how many crops moved. Other frames are read only where a crop is missing or jumps, and none if
    its file is gone. A crop that a person has placed stays.
    """
    marked = {frame: marks.pixels for frame, marks in project.marks().items() if marks.confirmed}
    marked = {frame: pixels for frame, pixels in marked.items() if len(pixels)}
    follower = _Follower(project)
    for frame in reported(list(marked), "Placing crops", progress):
        follower.place(frame, marked[frame])
    frames = [frame for frame in marked if frame in follower.centres]
    middles = [0, *((a + b + 1) // 2 for a, b in pairwise(frames)), project.info.frames]
    for start, end in pairwise([-1, *frames, project.info.frames]):
        follower.accept(start, range(start + 1, end))
        follower.accept(end, range(end - 1, start, -1))
    for index, frame in enumerate(reported(frames, "Following the hand", progress)):
        follower.follow(frame, range(frame + 1, middles[index + 1]))
        follower.follow(frame, range(frame - 1, middles[index] - 1, -1))
    return follower.moved


class _Follower:
    def __init__(self, project: Project) -> None:
        self._project, self._K, self.moved = project, project.K, 0
        self._background = Background.load(project.folder, project.K)
        rows = project.database.select("SELECT frame, by_person, centre FROM hands")
        self._settled: set[int] = set()
        self._by_person = {frame for frame, by_person, _ in rows if by_person}
        self.centres = {frame: from_blob(centre) for frame, _, centre in rows if centre}

    def place(self, frame: int, pixels: np.ndarray) -> None:
        if frame in self._by_person or (depth := self._read(frame)) is None:
            return
        self._background = self._background.sparing(depth, pixels)
        foreground = self._background.removed_from(depth)
        if (centre := centre_behind(foreground, self._K, pixels)) is None:
            return
        if not (self._is_at(frame, centre) and holds(self.centres[frame], self._K, pixels)):
            self._move(frame, foreground, centre)

    def accept(self, start: int, frames: range) -> None:
        """Settle the crops that lead on from a marked frame without a jump."""
        for before, frame in pairwise([start, *frames]):
            if before not in self.centres or not self._is_at(frame, self.centres[before]):
                return
            self._settled.add(frame)

    def follow(self, start: int, frames: range) -> None:
        """A crop that a person has put elsewhere is not followed on."""
        for before, frame in pairwise([start, *frames]):
            if frame in self._by_person and not self._is_at(frame, self.centres[before]):
                return
            is_known = frame in self._settled or self._is_at(frame, self.centres[before])
            if not (is_known or self._find(frame, self.centres[before])):
                return

    def _find(self, frame: int, before: Point) -> bool:
        if (depth := self._read(frame)) is None:
            return False
        foreground = self._background.removed_from(depth)
        if (centre := follow_hand(foreground, self._K, before)) is None:
            return False
        is_reached = np.linalg.norm(centre - before) < _FURTHEST_STEP_MM
        return self._is_at(frame, centre) or (bool(is_reached) and self._move(frame, foreground, centre))

    def _is_at(self, frame: int, centre: Point) -> bool:
        return frame in self.centres and bool(np.linalg.norm(self.centres[frame] - centre) < _SAME_PLACE_MM)

    def _read(self, frame: int) -> Depth | None:
        with suppress(UsageError):
            return self._project.depth(frame)
        return None

    def _move(self, frame: int, foreground: Depth, centre: Point) -> bool:
        hand = StoredHand.of(foreground, centre, self._K)
        if hand.centre is None or np.array_equal(centre, self.centres.get(frame, ())):
            return False
        self._project.for_writing().save_hands([(frame, hand)])
        self.centres[frame], self.moved = centre, self.moved + 1
        return True


def holds(centre: Point, K: Camera, pixels: np.ndarray) -> bool:
    """Whether a crop there has room for the marks. One stray mark is not worth moving it for."""
    inside = moved(pixels, crop_from_frame(centre, K)[:2])
    return bool(((inside < _MARGIN_PX) | (inside > CROP_PX - _MARGIN_PX)).any(axis=1).sum() <= 1)
