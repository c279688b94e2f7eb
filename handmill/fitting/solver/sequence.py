"""Gauss-Newton on all frames of one hand at once, under the smoother's penalty on acceleration."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.fitting.smoothing import smooth
from handmill.fitting.solver.descent import DAMPING, linearise
from handmill.fitting.solver.residuals import Term
from handmill.fitting.solver.rig import ROTATION, Poses, Rig, stepped

# How far a radian of the hand, a millimetre of the wrist and a radian of a hinge count as moving a joint.
_UNIT_M = np.r_[np.full(3, 0.04), np.full(3, 0.0005), np.full(30, 0.025)]


def descend_together(
    rig: Rig, poses: Poses, terms: Sequence[Sequence[Term]], step_s: Float[np.ndarray, " frames"], steps: int
) -> Poses:
    """Each step smooths the frames' own minima, which count by their Hessians."""
    gradients, hessians = np.empty((*poses.shape, 1)), np.empty((len(poses), *DAMPING.shape))
    held, metre = np.zeros(poses.shape, bool), np.ones((len(poses), 1))
    for _ in range(steps):
        for frame, (pose, own) in enumerate(zip(poses, terms, strict=True)):
            _, gradients[frame, :, 0], hessian, *_ = linearise(rig, pose, rig.posed(pose), own)
            hessians[frame] = hessian + DAMPING
        path = _unrolled(poses)
        minima_m = _UNIT_M[:, None] * (path[..., None] - np.linalg.solve(hessians, gradients))
        smooth_m = smooth(minima_m, hessians / np.outer(_UNIT_M, _UNIT_M), step_s, held, metre)[..., 0]
        poses = np.array([stepped(*each) for each in zip(poses, smooth_m / _UNIT_M - path, strict=True)])
    return poses


def _unrolled(poses: Poses) -> Poses:
    """With each rotation as the sum of the turns so far, which never wraps and which steps add to."""
    path, rotations = poses.copy(), Rotation.from_rotvec(np.array(poses[:, ROTATION]))
    before = rotations[np.arange(-1, len(poses) - 1).clip(0)]
    path[:, ROTATION] = (rotations * before.inv()).as_rotvec().cumsum(axis=0)
    return path
