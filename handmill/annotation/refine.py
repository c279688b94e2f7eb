"""The global optimisation: appearance, smoothness and the marks, over all frames at once.

Only neighbours in time are coupled, so each Gauss-Newton step solves a block-tridiagonal system.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dposv

from handmill.annotation.appearance import patch_term
from handmill.annotation.descent import DAMPING, Term, gather, joint_jacobian, linearise
from handmill.annotation.evidence import Evidence
from handmill.annotation.progress import Progress, reported
from handmill.annotation.propagate import PATCH_SLACK, Poses
from handmill.annotation.rig import ANGLES, POSE_SIZE, Pose, Posed, Rig, stepped
from handmill.annotation.similarity import closest_of

_STEPS = 3
_JOINT_SIGMA_MM, _ANGLE_SIGMA = 10.0, 0.08  # from one frame to the next
_KNEE = 2.0
_SIGMAS = np.r_[np.full(63, _JOINT_SIGMA_MM), np.full(30, _ANGLE_SIGMA)]


class _Motion(NamedTuple):
    """What should change slowly (joints, then angles) in standard deviations, and its derivatives."""

    values: Float[np.ndarray, "93"]
    jacobian: Float[np.ndarray, "93 36"]


def refine(evidence: Evidence, rig: Rig, poses: Poses, progress: Progress) -> Poses:
    patches = _patch_terms(evidence, rig, poses, progress)
    for step in range(_STEPS):
        chain = _Chain(len(poses))
        for row in reported(range(len(poses)), f"Optimising, step {step + 1} of {_STEPS}", progress):
            posed = rig.posed(pose := poses[row])
            rows = gather([*evidence.terms(row, evidence.crop(row)), *patches[row]], posed)
            _, gradient, hessian = linearise(rig, pose, posed, rows)
            is_next = row > 0 and evidence.frames[row] == evidence.frames[row - 1] + 1
            chain.append(gradient, hessian + DAMPING, _motion(rig, pose, posed), is_next)
        poses = np.array([stepped(pose, each) for pose, each in zip(poses, chain.steps(), strict=True)])
    return poses


def _patch_terms(evidence: Evidence, rig: Rig, poses: Poses, progress: Progress) -> list[list[Term]]:
    """Each frame's joints should look as they do in the closest reference."""
    terms: list[list[Term]] = [[] for _ in poses]
    closest, slack = closest_of(evidence.descriptors, evidence.references), PATCH_SLACK**evidence.uses_surface
    for reference in reported(list(evidence.marks), "Matching patches", progress):
        source, joints = evidence.crop(reference), rig.posed(poses[reference]).joints
        for row in set(np.flatnonzero(closest == reference).tolist()) - evidence.marks.keys():
            terms[row].append(
                patch_term(source, joints, evidence.crop(row), rig.posed(poses[row]).joints, slack)
            )
    return terms


def _motion(rig: Rig, pose: Pose, posed: Posed) -> _Motion:
    jacobian = np.vstack([joint_jacobian(rig, posed), np.eye(POSE_SIZE)[ANGLES]])
    return _Motion(np.r_[posed.joints.ravel(), pose[ANGLES]] / _SIGMAS, jacobian / _SIGMAS[:, None])


class _Chain:
    """Thomas's algorithm: a frame is eliminated when the next arrives, and keeps only how it follows it."""

    def __init__(self, count: int) -> None:
        self._responses = np.zeros((count, POSE_SIZE, POSE_SIZE + 1), np.float32)
        self._count = 0
        self._last: tuple[np.ndarray, np.ndarray, _Motion] | None = None

    def append(self, gradient: Pose, hessian: np.ndarray, motion: _Motion, is_next: bool) -> None:
        if self._last:
            last_gradient, last_hessian, last_motion = self._last
            change = motion.values - last_motion.values
            weights = is_next / np.sqrt(1 + (change / _KNEE) ** 2)
            a, b, change = (
                -last_motion.jacobian * weights[:, None],
                motion.jacobian * weights[:, None],
                change * weights,
            )
            coupling = a.T @ b
            response = dposv(
                last_hessian + a.T @ a, np.column_stack([coupling, last_gradient + a.T @ change])
            )[1]
            self._responses[self._count - 1] = response
            gradient = gradient + b.T @ change - coupling.T @ response[:, -1]
            hessian = hessian + b.T @ b - coupling.T @ response[:, :-1]
        self._last, self._count = (gradient, hessian, motion), self._count + 1

    def steps(self) -> Poses:
        assert self._last
        steps = np.empty((self._count, POSE_SIZE))
        steps[-1] = -dposv(self._last[1], self._last[0])[1]
        for row in range(self._count - 2, -1, -1):
            steps[row] = -self._responses[row] @ np.append(steps[row + 1], 1)
        return steps
