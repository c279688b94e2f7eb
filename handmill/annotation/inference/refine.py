"""The global optimisation: appearance, smoothness and the marks, over all frames at once.

Only neighbours in time are coupled, so each Gauss-Newton step solves a block-tridiagonal system.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dposv

from handmill.annotation.depth.similarity import closest_of
from handmill.annotation.descent import DAMPING, Linearised, Term, gather, joint_jacobian, linearise
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.propagate import PATCH_SLACK, Poses
from handmill.annotation.inference.workers import Workers
from handmill.annotation.rig import ANGLES, POSE_SIZE, Pose, Rig, stepped
from handmill.annotation.terms.appearance import patch_term

_STEPS = 3
_JOINT_SIGMA_MM, _ANGLE_SIGMA = 10.0, 0.08  # from one frame to the next
_KNEE = 2.0
_SIGMAS = np.r_[np.full(63, _JOINT_SIGMA_MM), np.full(30, _ANGLE_SIGMA)]


class _Motion(NamedTuple):
    """What should change slowly (joints, then angles) in standard deviations, and its derivatives."""

    values: Float[np.ndarray, "93"]
    jacobian: Float[np.ndarray, "93 36"]


class _Group(NamedTuple):
    """A reference, and by row the poses of the frames that it is the closest reference of."""

    reference: int
    pose: Pose
    others: dict[int, Pose]


def refine(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    patches, frames = _patch_terms(workers, rig, poses), workers.evidence.frames
    for step in range(_STEPS):
        chain, rows = _Chain(len(poses)), list(zip(range(len(poses)), poses, patches, strict=True))
        systems = workers.map(f"Optimising, step {step + 1} of {_STEPS}", _linearise, rig, rows)
        for row, (_, gradient, hessian) in enumerate(systems):
            is_next = row > 0 and frames[row] == frames[row - 1] + 1
            chain.append(gradient, hessian + DAMPING, _motion(rig, poses[row]), is_next)
        poses = np.array([stepped(pose, each) for pose, each in zip(poses, chain.steps(), strict=True)])
    return poses


def _linearise(evidence: Evidence, rig: Rig, frame: tuple[int, Pose, list[Term]]) -> Linearised:
    row, pose, patches = frame
    posed = rig.posed(pose)
    return linearise(rig, pose, posed, gather([*evidence.terms(row, evidence.crop(row)), *patches], posed))


def _patch_terms(workers: Workers, rig: Rig, poses: Poses) -> list[list[Term]]:
    """Each frame's joints should look as they do in the closest reference."""
    evidence = workers.evidence
    groups = {row: _Group(row, poses[row], {}) for row in evidence.marks}
    for row, reference in enumerate(closest_of(evidence.descriptors, evidence.references).tolist()):
        if row not in evidence.marks:
            groups[reference].others[row] = poses[row]
    matched: dict[int, Term] = {}
    for terms in workers.map("Matching patches", _match_patches, rig, list(groups.values())):
        matched |= terms
    return [[matched[row]] if row in matched else [] for row in range(len(poses))]


def _match_patches(evidence: Evidence, rig: Rig, group: _Group) -> dict[int, Term]:
    source = evidence.crop(group.reference), rig.posed(group.pose).joints
    slack = PATCH_SLACK if evidence.uses_surface else 1
    return {
        row: patch_term(*source, evidence.crop(row), rig.posed(pose).joints, slack)
        for row, pose in group.others.items()
    }


def _motion(rig: Rig, pose: Pose) -> _Motion:
    posed = rig.posed(pose)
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
            a, b = -last_motion.jacobian * weights[:, None], motion.jacobian * weights[:, None]
            change, coupling = change * weights, a.T @ b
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
