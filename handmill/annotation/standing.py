"""How the latest solution stands to a project as it is now, and to the dataset."""

from typing import Literal

import numpy as np
from jaxtyping import Bool

from handmill.annotation.outcome import Outcome
from handmill.annotation.project import Project
from handmill.fitting.solver.rig import Pose
from handmill.storage.folder import Folder
from handmill.storage.layout import INFO

# `outdated`: marks, crops or the side have changed since. `unwritten`: no dataset has the solution.
State = Literal["unsolved", "outdated", "unwritten", "left_out", "written"]


class Standing:
    def __init__(self, project: Project) -> None:
        self._project, self.solution, self.written_to = (
            project,
            project.solution(),
            _existing(project.written_to()),
        )
        self._now = project.basis()
        self._then = (self.solution.basis or dict(self._now)) if self.solution else {}
        frames = self.solution.frames.tolist() if self.solution else []
        self._rows = {frame: row for row, frame in enumerate(frames)}

    def note_change(self, frame: int) -> None:
        self._now.pop(frame, None)
        self._now |= self._project.basis(range(frame, frame + 1))

    @property
    def of_all(self) -> State:
        if not (self.solution or self.written_to):
            return "unsolved"
        if not self.solution or self._now != self._then:
            return "outdated"
        return "written" if self.written_to else "unwritten"

    def of(self, frame: int) -> State:
        if not (self.solution or self.written_to):
            return "unsolved"
        if not self.solution or self._now.get(frame) != self._then.get(frame):
            return "outdated"
        if self.outcome(frame) != Outcome.LABELLED:
            return "left_out"
        return "written" if self.written_to else "unwritten"

    @property
    def current_rows(self) -> Bool[np.ndarray, " rows"]:
        """Which of the solution's rows are of frames that have not changed since."""
        return np.array([self._now.get(frame) == self._then.get(frame) for frame in self._rows], bool)

    def outcome(self, frame: int) -> Outcome | None:
        row = self._rows.get(frame)
        return Outcome(self.solution.outcomes[row]) if self.solution and row is not None else None

    def pose(self, frame: int) -> Pose | None:
        """What the solve found, even if it left the frame out or the frame has changed."""
        row = self._rows.get(frame)
        return self.solution.poses[row] if self.solution and row is not None else None


def _existing(dataset: str | None) -> str | None:
    """One on S3 is taken to be there, so that marking needs no network."""
    return dataset if dataset and ("://" in dataset or Folder.at(dataset).exists(INFO)) else None
