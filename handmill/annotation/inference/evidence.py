"""All that the solvers know of a sequence."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Int

from handmill.annotation.depth.crop import Crop
from handmill.annotation.depth.similarity import Descriptors
from handmill.annotation.project import Project
from handmill.annotation.terms.marks import Marks, MarkTerm
from handmill.annotation.terms.surface import surface_term
from handmill.errors import UsageError
from handmill.fitting.solver.residuals import Term

STRETCH_ROWS = 100  # are tracked together, and their crops stay in memory


@dataclass(frozen=True, eq=False)
class Evidence:
    """The solvers count rows: the frames that show a hand. `marks` are the confirmed ones, by row.

    Without `uses_surface`, the evidence is only that of Oberweger et al.
    """

    project: Project
    frames: Int[np.ndarray, " rows"]
    descriptors: Descriptors
    marks: dict[int, Marks]
    uses_surface: bool = True

    @classmethod
    def of(cls, project: Project) -> "Evidence":
        frames, descriptors = project.database.hands()
        confirmed = {frame: marks for frame, marks in project.marks().items() if marks.confirmed}
        marks = {row: confirmed[frame] for row, frame in enumerate(frames.tolist()) if frame in confirmed}
        if not marks:
            raise UsageError("no frame is annotated yet: confirm at least one in `handmill annotate edit`")
        return cls(project, frames, descriptors, marks)

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def references(self) -> Int[np.ndarray, " references"]:
        return np.array(list(self.marks))

    @lru_cache(maxsize=STRETCH_ROWS + 2)  # noqa: B019
    def crop(self, row: int) -> Crop:
        if (crop := self.project.crop(self.frames[row])) is None:
            raise UsageError(f"frame {self.frames[row]} was changed while solving: solve again")
        return crop

    def surface_terms(self, crop: Crop) -> list[Term]:
        return [surface_term(crop)] if self.uses_surface else []

    def terms(self, row: int, crop: Crop) -> list[Term]:
        return [*([MarkTerm(self.marks[row], crop)] if row in self.marks else []), *self.surface_terms(crop)]
