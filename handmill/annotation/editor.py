"""One person's work on a project: the best guess for each frame, their marks, and what to annotate next."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from handmill.annotation.depth.crop import Crop
from handmill.annotation.inference.guess import SOURCES, guess
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.recover import find_fingers
from handmill.annotation.project import Project
from handmill.annotation.proposals import Proposals
from handmill.annotation.standing import Standing
from handmill.annotation.terms.marks import Contradiction, Mark, Marks, MarkTerm, seems_visible
from handmill.annotation.terms.surface import surface_term
from handmill.errors import UsageError
from handmill.fitting.solver.residuals import Term
from handmill.fitting.solver.rig import JOINTS, Pose, Rig
from handmill.fitting.solver.shape import learn_shape
from handmill.hand.camera import project as to_pixels

_MEASURED_AT = (1, 2, 4, 8, 16)  # confirmed frames; a full solve measures the hand on many more
_NEAR_FRAMES = 5
_UNMARKED = Marks()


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
    """Not for two threads at once. `revision` changes whenever the project does."""

    def __init__(self, project: Project) -> None:
        self.project, self.proposals = project, Proposals.of(project)
        self.reload()

    def reload(self) -> None:
        self._read_at = self._others_changes()
        self.marks, self.standing = self.project.marks(), Standing(self.project)
        self.frames, self._descriptors = self.project.database.hands()
        self._poses: dict[int, Pose] = {}
        self._guesses: dict[int, Pose] = {}  # before any marks, so that removing them restores the pose
        self._tried: dict[int, Pose] = {}  # during the latest drag
        model, solution = self.project.model, self.standing.solution
        self._rig = Rig(model, solution.shape) if solution else Rig(model)
        self._measure(self.confirmed)
        self.revision = uuid.uuid4().hex

    def refresh(self) -> None:
        """Take in what other processes have written."""
        if self._others_changes() != self._read_at:
            self.reload()

    @property
    def confirmed(self) -> list[int]:
        marked = [frame for frame, marks in self.marks.items() if marks.confirmed]
        return [int(frame) for frame in np.intersect1d(marked, self.frames)]

    @property
    def drafts(self) -> list[int]:
        marked = [frame for frame in self.marks if self._is_draft(frame)]
        return [int(frame) for frame in np.intersect1d(marked, self.frames)]

    def marks_of(self, frame: int) -> Marks:
        return self.marks.get(frame, _UNMARKED)

    def next_frame(self) -> int | None:
        """Before the first solve, the next reference. After it, the least certain frame."""
        if solution := self.standing.solution:
            since = [frame for frame in self.confirmed if self.standing.of(frame) == "outdated"]
            mended = [frame + step for frame in since for step in range(-_NEAR_FRAMES, _NEAR_FRAMES + 1)]
            absent = np.setdiff1d(solution.frames, self.frames).tolist()
            return solution.least_certain(besides=[*self.confirmed, *mended, *absent])
        open_frames = set(self.frames.tolist()) - set(self.confirmed)
        return next((frame for frame in self.project.info.references if frame in open_frames), None)

    def show(self, frame: int) -> Lifted:
        """A frame that has not changed since it was solved shows just what is stored."""
        crop = self._crop(frame)
        return self._lifted(crop, self.marks_of(frame), self._pose(frame, crop))

    def try_marks(self, frame: int, marks: Marks) -> Lifted:
        """This changes nothing that `show` gives."""
        crop = self._crop(frame)
        before = self._tried[frame] if frame in self._tried else self._pose(frame, crop)
        starts = [*([] if marks.confirmed else [self._guess(frame, crop)]), before]
        self._tried = {frame: self._meeting(frame, marks, crop, starts)}
        return self._lifted(crop, marks, self._tried[frame])

    def save(
        self, frame: int, marks: Marks, insist: bool = False, check: Callable[[], None] = lambda: None
    ) -> Lifted:
        """Marks that contradict each other are saved as a draft, unless the person `insist`s.

        `check` may refuse the change; no other process writes between it and the change.
        """
        if self.try_marks(frame, marks).contradictions and not insist:
            marks = marks.model_copy(update={"confirmed": False})
        pose, was_confirmed = self._tried.pop(frame), self.marks_of(frame).confirmed
        with self.project.database.alone():
            self.refresh()
            check()
            self.project.save_marks(frame, marks)
        self.marks[frame], self._poses[frame] = marks, pose
        self._note_change(frame)
        if marks.confirmed != was_confirmed:
            self._guesses = {}
            self._poses = {
                each: self._poses[each] for each in [frame, *self.confirmed] if each in self._poses
            }
            if len(self.confirmed) in _MEASURED_AT:
                self._measure(self.confirmed)
        elif not self.confirmed:  # a free skeleton would explain any mistake in a single frame
            self._measure([frame], betas_only=True)
        return self.show(frame)

    def note_crop(self, frame: int) -> None:
        """Call this after moving a frame's crop."""
        self.frames, self._descriptors = self.project.database.hands()
        self._poses, self._guesses, self._tried = {}, {}, {}
        self._note_change(frame)

    def _note_change(self, frame: int) -> None:
        self.standing.note_change(frame)
        self.revision = uuid.uuid4().hex

    def _others_changes(self) -> tuple[int, bool]:
        self.project.reread()
        return self.project.database.others_changes, self.project.info.is_left

    def _is_draft(self, frame: int) -> bool:
        return not (marks := self.marks_of(frame)).confirmed and marks != _UNMARKED

    def _crop(self, frame: int) -> Crop:
        if (crop := self.project.crop(frame)) is None:
            raise UsageError(f"Frame {frame} shows no hand")
        return crop

    def _pose(self, frame: int, crop: Crop) -> Pose:
        if self.standing.of(frame) in ("written", "unwritten") and not self._is_draft(frame):
            return self._solved(frame)[0]
        if frame not in self._poses:
            marks = self.marks_of(frame)
            starts = self._solved(frame) if marks.confirmed else [self._guess(frame, crop)]
            self._poses[frame] = self._meeting(frame, marks, crop, starts)
        return self._poses[frame]

    def _meeting(self, frame: int, marks: Marks, crop: Crop, starts: list[Pose]) -> Pose:
        """The pose that follows from marks. Without any, it is the first start."""
        if marks == _UNMARKED:
            return starts[0]
        term, others = MarkTerm(marks, crop), [surface_term(crop)]
        if not marks.confirmed and (proposed := self.proposals.marks(frame)):
            others.append(MarkTerm(_on_untouched_fingers(proposed, marks), crop))
        return find_fingers(
            self._rig, lift(self._rig, crop, term, others, starts).pose, crop, [term, *others]
        )

    def _solved(self, frame: int) -> list[Pose]:
        return [] if (pose := self.standing.pose(frame)) is None else [pose]

    def _guess(self, frame: int, crop: Crop) -> Pose:
        """From the solved pose, confirmed frames that look alike, and the proposal or else a search."""
        if frame not in self._guesses:
            crops = {source: self._crop(source) for source in self._most_alike(frame)}
            sources = [(each, self._pose(source, each)) for source, each in crops.items()]
            self._guesses[frame] = guess(
                self._rig, crop, sources, self._solved(frame), self.proposals.marks(frame)
            )
        return self._guesses[frame]

    def _most_alike(self, frame: int) -> list[int]:
        confirmed = np.array(self.confirmed, int)
        own, others = (self._descriptors[np.searchsorted(self.frames, each)] for each in (frame, confirmed))
        return [int(each) for each in confirmed[np.argsort(-others @ own)[:SOURCES]]]

    def _measure(self, frames: list[int], betas_only: bool = False) -> None:
        """Until there is a solution, the hand's shape comes from the first frames."""
        if frames and not self.standing.solution:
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


def _on_untouched_fingers(proposed: Marks, marks: Marks) -> Marks:
    """Mending one finger of a proposal leaves the others where they are. The wrist counts as a finger."""
    touched = {(joint + 3) // 4 for joint, mark in enumerate(marks.joints) if mark.pixel}
    return Marks(
        joints=tuple(
            Mark() if (joint + 3) // 4 in touched else mark for joint, mark in enumerate(proposed.joints)
        )
    )
