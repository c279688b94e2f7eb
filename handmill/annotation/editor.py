"""One person's work on a project: the best guess for each frame, their marks, and what to annotate next."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from handmill.annotation.depth.crop import Crop
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.propagate import transfer
from handmill.annotation.inference.recover import find_fingers, recover
from handmill.annotation.prepare import relocate
from handmill.annotation.project import Project
from handmill.annotation.terms.marks import Contradiction, Mark, Marks, MarkTerm, seems_visible
from handmill.annotation.terms.surface import surface_term
from handmill.errors import UsageError
from handmill.fitting.solver.residuals import Term
from handmill.fitting.solver.rig import JOINTS, Pose, Rig
from handmill.fitting.solver.shape import learn_shape
from handmill.hand.camera import project as to_pixels

_SOURCES = 3  # confirmed frames that a guess is transferred from
_MEASURED_AT = (1, 2, 4, 8, 16)  # confirmed frames; a full solve measures the hand on many more
_NEAR_FRAMES = 5


@dataclass(frozen=True)
class Lifted:
    """A frame's marks and the hand that follows from them: in camera space, and in the frame's pixels."""

    marks: Marks
    joints: Float[np.ndarray, "21 3"]
    vertices: Float[np.ndarray, "778 3"]
    pixels: Float[np.ndarray, "21 2"]
    seems_visible: Bool[np.ndarray, "21"]
    contradictions: list[Contradiction]


class Editor:
    """Not for two threads at once."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.reload()

    def reload(self) -> None:
        self.marks, self.solution = self.project.marks(), self.project.solution()
        self.frames, self._descriptors = self.project.database.hands()
        self._poses: dict[int, Pose] = {}
        self._guesses: dict[int, Pose] = {}  # before any marks, so that removing them restores the pose
        self._confirmed_since_solving: list[int] = []
        self._rig = Rig(self.project.model, self.solution.shape) if self.solution else Rig(self.project.model)
        self._measure(self.confirmed)

    @property
    def confirmed(self) -> list[int]:
        marked = [frame for frame, marks in self.marks.items() if marks.confirmed]
        return [int(frame) for frame in np.intersect1d(marked, self.frames)]

    @property
    def drafts(self) -> list[int]:
        return [frame for frame, marks in self.marks.items() if not marks.confirmed and marks != Marks()]

    def next_frame(self) -> int | None:
        """Before the first solve, the next reference. After it, the least certain frame."""
        if self.solution:
            steps = range(-_NEAR_FRAMES, _NEAR_FRAMES + 1)
            mended = [frame + step for frame in self._confirmed_since_solving for step in steps]
            absent = np.setdiff1d(self.solution.frames, self.frames).tolist()
            return self.solution.least_certain(besides=[*self.confirmed, *mended, *absent])
        open_frames = set(self.frames.tolist()) - set(self.confirmed)
        return next((frame for frame in self.project.info.references if frame in open_frames), None)

    def show(self, frame: int) -> Lifted:
        crop = self._crop(frame)
        return self._lifted(crop, self.marks.get(frame, Marks()), self._pose(frame, crop))

    def try_marks(self, frame: int, marks: Marks) -> Lifted:
        crop = self._crop(frame)
        starts = [*([] if marks.confirmed else [self._guess(frame, crop)]), self._pose(frame, crop)]
        self._poses[frame] = self._meeting(marks, crop, starts)
        return self._lifted(crop, marks, self._poses[frame])

    def save(self, frame: int, marks: Marks) -> Lifted:
        self._crop(frame)  # refuses a frame without a hand
        self._store(frame, marks)
        self.try_marks(frame, marks)
        if not self.confirmed:  # a free skeleton would explain any mistake in a single frame
            self._measure([frame], betas_only=True)
        return self.show(frame)

    def confirm(self, frame: int) -> Lifted:
        """Accept the frame as it is shown: joints that were not dragged are marked where they lie."""
        shown = self.show(frame)
        joints = (
            Mark(pixel=mark.pixel or tuple(pixel), visible=_visibility(mark, visible), order=mark.order)
            for mark, pixel, visible in zip(
                shown.marks.joints, shown.pixels, shown.seems_visible, strict=True
            )
        )
        self._store(frame, Marks(joints=tuple(joints), confirmed=True))
        self._confirmed_since_solving.append(frame)
        self._guesses = {}
        self._poses = {each: self._poses[each] for each in self.confirmed if each in self._poses}
        if len(self.confirmed) in _MEASURED_AT:
            self._measure(self.confirmed)
        return self.show(frame)

    def relocate(self, frame: int, pixel: tuple[float, float] | None) -> int:
        changed = relocate(self.project, frame, pixel)
        self.frames, self._descriptors = self.project.database.hands()
        self._poses = {}
        self._guesses = {}
        return changed

    def _store(self, frame: int, marks: Marks) -> None:
        self.project.save_marks(frame, marks)
        self.marks[frame] = marks

    def _crop(self, frame: int) -> Crop:
        if (crop := self.project.crop(frame)) is None:
            raise UsageError(f"Frame {frame} shows no hand")
        return crop

    def _pose(self, frame: int, crop: Crop) -> Pose:
        if frame not in self._poses:
            marks = self.marks.get(frame, Marks())
            starts = self._solved(frame) if marks.confirmed else [self._guess(frame, crop)]
            self._poses[frame] = self._meeting(marks, crop, starts)
        return self._poses[frame]

    def _meeting(self, marks: Marks, crop: Crop, starts: list[Pose]) -> Pose:
        """The pose that follows from marks. Without any, it is the first start."""
        if marks == Marks():
            return starts[0]
        term, surface = MarkTerm(marks, crop), surface_term(crop)
        return find_fingers(
            self._rig, lift(self._rig, crop, term, [surface], starts).pose, crop, [term, surface]
        )

    def _solved(self, frame: int) -> list[Pose]:
        return list(self.solution.poses[self.solution.frames == frame]) if self.solution else []

    def _guess(self, frame: int, crop: Crop) -> Pose:
        """The best of the solved pose, the poses of confirmed frames that look alike, and a search."""
        if frame not in self._guesses:
            rig, surface, starts = self._rig, [surface_term(crop)], self._solved(frame)
            for source in self._most_alike(frame):
                source_crop = self._crop(source)
                starts.append(transfer(rig, source_crop, self._pose(source, source_crop), crop, surface))
            self._guesses[frame] = recover(rig, crop, surface, starts)
        return self._guesses[frame]

    def _most_alike(self, frame: int) -> list[int]:
        confirmed = np.array(self.confirmed, int)
        own, others = (self._descriptors[np.searchsorted(self.frames, each)] for each in (frame, confirmed))
        return [int(each) for each in confirmed[np.argsort(-others @ own)[:_SOURCES]]]

    def _measure(self, frames: list[int], betas_only: bool = False) -> None:
        """Until there is a solution, the hand's shape comes from the first frames."""
        if frames and not self.solution:
            crops = {frame: self._crop(frame) for frame in frames[: _MEASURED_AT[-1]]}
            poses = [self._pose(frame, crop) for frame, crop in crops.items()]
            terms: list[list[Term]] = [
                [MarkTerm(self.marks[frame], crop), surface_term(crop)] for frame, crop in crops.items()
            ]
            self._rig = learn_shape(self.project.model, poses, terms, betas_only=betas_only)
            self._poses = {}

    def _lifted(self, crop: Crop, marks: Marks, pose: Pose) -> Lifted:
        posed = self._rig.posed(pose)
        points = (posed.points * self.project.mirror).round(2)
        return Lifted(
            marks,
            points[:JOINTS],
            points[JOINTS:],
            to_pixels(points[:JOINTS], self.project.K),
            seems_visible(crop, posed.joints),
            MarkTerm(marks, crop).contradictions(posed.joints),
        )


def _visibility(mark: Mark, seems_visible: bool) -> bool | None:
    """A guess that the joint is hidden is kept, since it makes the joint's place count for less."""
    return False if mark.visible is None and not seems_visible else mark.visible
