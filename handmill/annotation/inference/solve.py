"""The stages that turn a few annotated frames into poses for all of them."""

import numpy as np

from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.propagate import propagate, track
from handmill.annotation.inference.references import lift_references
from handmill.annotation.inference.refine import refine
from handmill.annotation.inference.uncertainty import explains, uncertainty_mm
from handmill.annotation.inference.workers import Workers
from handmill.annotation.progress import Progress, silent
from handmill.annotation.project import Solution
from handmill.fitting.solver.rig import Pose, Rig
from handmill.threads import one_thread


@one_thread()
def solve(evidence: Evidence, progress: Progress = silent) -> Solution:
    rig, references = lift_references(workers := Workers(evidence, progress))
    poses = propagate(workers, rig, references)
    poses = refine(workers, rig, track(workers, rig, poses))
    uncertainty, fits = zip(*workers.map("Checking", _assess, rig, list(enumerate(poses))), strict=True)
    return Solution(rig.shape, evidence.frames, poses, np.array(uncertainty), np.array(fits))


def _assess(evidence: Evidence, rig: Rig, solved: tuple[int, Pose]) -> tuple[float, bool]:
    row, pose = solved
    crop = evidence.crop(row)
    fits = row in evidence.marks or explains(rig.posed(pose), crop)
    return uncertainty_mm(rig, pose, crop, evidence.terms(row, crop)), fits
