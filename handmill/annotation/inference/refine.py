"""The global optimisation: all frames' joints are smoothed, and each frame is fitted once more."""

import numpy as np

from handmill.annotation.depth.similarity import closest_of
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.propagate import Poses
from handmill.annotation.inference.workers import Workers
from handmill.annotation.terms.appearance import Joints, patch_term
from handmill.fitting.smoothing import smooth
from handmill.fitting.solver.descent import descend
from handmill.fitting.solver.residuals import position_term
from handmill.fitting.solver.rig import Pose, Rig

_STEPS = 3
_NOISE_MM = 3.0  # how far one frame's joints are off
_PATH_SIGMA_MM = 1.5


def refine(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    evidence, joints = workers.evidence, np.array([rig.joints(pose) for pose in poses])
    step_s = np.where(np.diff(evidence.frames, prepend=-2) == 1, 1 / evidence.project.info.fps, np.inf)
    weights, unit_m = np.full(joints.shape[:2], (_NOISE_MM / 1000) ** -2), np.full((len(poses), 1), 0.001)
    paths = smooth(joints, weights, step_s, np.zeros_like(weights, bool), unit_m)
    closest = closest_of(evidence.descriptors, evidence.references)
    frames = list(zip(range(len(poses)), poses, paths, closest, joints[closest], strict=True))
    return np.array(workers.map("Optimising", _refit, rig, frames))


def _refit(evidence: Evidence, rig: Rig, frame: tuple[int, Pose, Joints, int, Joints]) -> Pose:
    """The joints should lie on their smooth paths, and look as they do in the closest reference."""
    row, pose, on_path, reference, reference_joints = frame
    terms = [*evidence.terms(row, crop := evidence.crop(row)), position_term(on_path, _PATH_SIGMA_MM)]
    if not (row in evidence.marks or evidence.uses_surface):  # beside the surface, patches add nothing
        terms.append(patch_term(evidence.crop(reference), reference_joints, crop, on_path))
    return descend(rig, pose, terms, _STEPS).pose
