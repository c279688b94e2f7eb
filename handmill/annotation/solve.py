"""The stages that turn a few annotated frames into poses for all of them."""

import numpy as np

from handmill.annotation.doubt import explains, uncertainty_mm
from handmill.annotation.evidence import Evidence
from handmill.annotation.progress import Progress, reported, silent
from handmill.annotation.project import Solution
from handmill.annotation.propagate import Poses, propagate, rescue, track
from handmill.annotation.references import learn_rig, lift_references
from handmill.annotation.refine import refine
from handmill.annotation.rig import Rig
from handmill.hand.model import HandModel
from handmill.threads import one_thread


@one_thread()
def solve(evidence: Evidence, model: HandModel, progress: Progress = silent) -> Solution:
    rig = learn_rig(evidence, model, progress)
    poses = propagate(evidence, rig, lift_references(evidence, rig, progress), progress)
    for stage in (track, rescue, track, refine):
        poses = stage(evidence, rig, poses, progress)
    return _assessed(evidence, rig, poses, progress)


def _assessed(evidence: Evidence, rig: Rig, poses: Poses, progress: Progress) -> Solution:
    uncertainty, fits = np.empty(len(poses)), np.empty(len(poses), bool)
    for row in reported(range(len(poses)), "Checking", progress):
        crop = evidence.crop(row)
        uncertainty[row] = uncertainty_mm(rig, poses[row], crop, evidence.terms(row, crop))
        fits[row] = row in evidence.marks or explains(rig.posed(poses[row]), crop)
    return Solution(rig.shape, evidence.frames, poses, uncertainty, fits)
