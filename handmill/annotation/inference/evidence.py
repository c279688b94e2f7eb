"""All that the solvers know of a sequence."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Float, Int

from handmill.annotation.depth.crop import Crop
from handmill.annotation.depth.sensor import Sensor
from handmill.annotation.depth.similarity import Descriptors
from handmill.annotation.outcome import Outcome
from handmill.annotation.project import Basis, Project
from handmill.annotation.proposals import Proposals
from handmill.annotation.terms.marks import Marks, MarkTerm, proposal_term
from handmill.annotation.terms.surface import surface_term
from handmill.errors import UsageError
from handmill.fitting.solver.residuals import PosePrior, Term
from handmill.fitting.solver.rig import Pose

STRETCH_ROWS = 100  # are tracked together, and their crops stay in memory


@dataclass(frozen=True, eq=False)
class Evidence:
    """The solvers count rows: the frames that show a hand.

    Attributes:
        marks: the confirmed ones, by row.
        uses_surface: without it, the evidence is only that of Oberweger et al.
        refused: the rows whose marks are not solved from, and why.
        held: the points of the object in the hand, for the references that show one.
        lifted: the poses of the references that are solved from.
        alike: for each row, those of them that look most like it.
        expected: for each row, the mean and precision of its pose, given the references beside it.
    """

    project: Project
    frames: Int[np.ndarray, " rows"]
    descriptors: Descriptors
    marks: dict[int, Marks]
    proposals: Proposals
    basis: Basis
    uses_surface: bool = True
    sensor: Sensor = Sensor()  # noqa: RUF009
    refused: dict[int, Outcome] = field(default_factory=dict)
    held: dict[int, Float[np.ndarray, "points 3"]] = field(default_factory=dict)
    lifted: dict[int, Pose] = field(default_factory=dict)
    alike: Int[np.ndarray, "rows sources"] | None = None
    expected: Float[np.ndarray, "rows 2 36"] | None = None

    @classmethod
    def of(cls, project: Project) -> "Evidence":
        basis, (frames, descriptors) = project.basis(), project.database.hands()
        confirmed = {frame: marks for frame, marks in project.marks().items() if marks.confirmed}
        marks = {row: confirmed[frame] for row, frame in enumerate(frames.tolist()) if frame in confirmed}
        evidence = cls(project, frames, descriptors, marks, Proposals.of(project), basis)
        if not len(evidence.references):
            raise UsageError("no frame is annotated yet: confirm at least one in `handmill annotate edit`")
        return evidence

    def __len__(self) -> int:
        return len(self.frames)

    @cached_property
    def references(self) -> Int[np.ndarray, " references"]:
        """The confirmed rows, and the chosen ones that have only a proposal yet."""
        proposed = [frame for frame in self.project.info.references if self.proposals.at(frame) is not None]
        return np.union1d(np.flatnonzero(np.isin(self.frames, proposed)), list(self.marks)).astype(int)

    def beside(self, row: int) -> list[int]:
        """The references before and after a row, or just itself if it is one."""
        at = np.searchsorted(self.references, row)
        return [row] if row in self.references else self.references[max(at - 1, 0) : at + 1].tolist()

    def sources(self, row: int) -> list[tuple[Crop, Pose]]:
        return [
            (self.crop(each), self.lifted[each]) for each in (() if self.alike is None else self.alike[row])
        ]

    def marks_of(self, row: int) -> Marks:
        return self.marks.get(row) or self.proposals.marks(self.frames[row]) or Marks()

    @lru_cache(maxsize=STRETCH_ROWS + 2)  # noqa: B019
    def crop(self, row: int) -> Crop:
        if (crop := self.project.crop(self.frames[row])) is None:
            raise UsageError(f"frame {self.frames[row]} was changed while solving: solve again")
        held = [self.held[each] for each in self.beside(row) if each in self.held]
        return replace(crop, sensor=self.sensor, held=np.concatenate([crop.held, *held]))

    def surface_terms(self, crop: Crop) -> list[Term]:
        return [surface_term(crop)] if self.uses_surface else []

    def terms(self, row: int, crop: Crop) -> list[Term]:
        terms = self.surface_terms(crop)
        if row in self.marks and row not in self.refused:
            return [MarkTerm(self.marks[row], crop), *terms]
        if (keypoints := self.proposals.at(self.frames[row])) is not None:
            terms.append(proposal_term(keypoints, crop))
        if self.expected is not None and (distrust := self.sensor.trust**-2 - 1):
            terms.append(PosePrior(self.expected[row, 0], distrust * self.expected[row, 1]))
        return terms
