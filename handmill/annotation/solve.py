"""The stages that turn a few annotated frames into poses for all of them."""

import numpy as np

from handmill.annotation.crew import Crew
from handmill.annotation.doubt import explains, uncertainty_mm
from handmill.annotation.evidence import Evidence
from handmill.annotation.progress import Progress, silent
from handmill.annotation.project import Solution
from handmill.annotation.propagate import propagate, track
from handmill.annotation.references import learn_rig, lift_references
from handmill.annotation.refine import refine
from handmill.annotation.rig import Pose, Rig
from handmill.threads import one_thread


@one_thread()
def solve(evidence: Evidence, progress: Progress = silent) -> Solution:
    with Crew.hired(evidence, progress) as crew:
        rig = learn_rig(crew)
        poses = propagate(crew, rig, lift_references(crew, rig))
        poses = refine(crew, rig, track(crew, rig, poses))
        uncertainty, fits = zip(*crew.map("Checking", _assess, rig, list(enumerate(poses))), strict=True)
    return Solution(rig.shape, evidence.frames, poses, np.array(uncertainty), np.array(fits))


def _assess(evidence: Evidence, rig: Rig, solved: tuple[int, Pose]) -> tuple[float, bool]:
    row, pose = solved
    crop = evidence.crop(row)
    fits = row in evidence.marks or explains(rig.posed(pose), crop)
    return uncertainty_mm(rig, pose, crop, evidence.terms(row, crop)), fits
