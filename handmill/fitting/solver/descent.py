"""Robust Gauss-Newton descent on one hand's pose, under the model's pose prior and joint limits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numba import njit
from scipy.linalg.lapack import dposv

from handmill.fitting.kernels.vectors import cross
from handmill.fitting.solver.residuals import KNEE, POINT, RESIDUAL, PosePrior, Rows, Term, position_term
from handmill.fitting.solver.rig import ANGLES, JOINTS, POSE_SIZE, Pose, Posed, Rig, step_between, stepped
from handmill.hand.prior import LIMIT_SIGMA

PRIOR_WEIGHT = 0.25
# Steps are held back as by a prior of these deviations about the present pose.
DAMPING = np.diag(np.r_[np.full(3, 0.1), np.full(3, 10.0), np.full(30, 0.2)] ** -2.0)
_SETTLED_MM = 0.25


class Linearised(NamedTuple):
    """The cost near a pose is cost + 2 gradient.step + step.hessian.step.

    `system` has each row's derivatives and then its residual, times the row's robust weight in `weights`.
    """

    cost: float
    gradient: Pose
    hessian: Float[np.ndarray, "36 36"]
    rows: Rows
    system: Float[np.ndarray, "rows 37"]
    weights: Float[np.ndarray, " rows"]


class Solved(NamedTuple):
    pose: Pose
    cost: float


def descend(rig: Rig, pose: Pose, terms: Sequence[Term], steps: int) -> Solved:
    """The best pose met within `steps` steps. The cost may rise, as rows change their points."""
    best, before = Solved(pose, np.inf), np.full((JOINTS, 3), np.inf)
    for remaining in range(steps, -1, -1):
        cost, gradient, hessian, *_ = linearise(rig, pose, posed := rig.posed(pose), terms)
        if cost < best.cost:
            best = Solved(pose, cost)
        if not remaining or np.abs(posed.joints - before).max() < _SETTLED_MM:
            break
        pose, before = stepped(pose, -dposv(hessian + DAMPING, gradient)[1]), posed.joints
    return best


def best_of(rig: Rig, starts: Sequence[Pose], terms: Sequence[Term], steps: int) -> Solved:
    return min((descend(rig, start, terms, steps) for start in starts), key=lambda solved: solved.cost)


def linearise(rig: Rig, pose: Pose, posed: Posed, terms: Sequence[Term]) -> Linearised:
    """The terms' cost together with that of the prior's likeliest component and of the joint limits."""
    rows = np.concatenate([term(posed) for term in terms if not isinstance(term, PosePrior)])
    system, weights, cost = _weighted_system(rows, posed.points, posed.twists, rig.reach)
    products, prior, angles = (system.T @ system).astype(float), rig.prior, pose[ANGLES]
    gradient, hessian = products[-1, :-1], products[:-1, :-1]
    component = prior.likeliest(angles)
    precision, offset = PRIOR_WEIGHT * prior.precisions[component], angles - prior.means[component]
    pull, excess = precision @ offset, prior.beyond_limits(angles) / LIMIT_SIGMA
    gradient[ANGLES] += pull + excess / LIMIT_SIGMA
    hessian[ANGLES, ANGLES] += precision + np.diag((excess != 0) / LIMIT_SIGMA**2)
    cost += pull @ offset + excess @ excess - 2 * PRIOR_WEIGHT * prior.log_peaks[component]
    for term in terms:
        if isinstance(term, PosePrior):
            step = step_between(term.mean, pose)
            gradient += term.precision * step
            hessian += np.diag(term.precision)
            cost += term.precision @ step**2
    return Linearised(cost, gradient, hessian, rows, system, weights)


def joint_variances(rig: Rig, pose: Pose, terms: Sequence[Term]) -> Float[np.ndarray, "21 3"]:
    """What the terms and the prior leave open about each joint, by Laplace's approximation, in mm^2."""
    hessian = linearise(rig, pose, posed := rig.posed(pose), terms).hessian + 1e-3 * DAMPING
    jacobian = linearise(rig, pose, posed, [position_term(posed.joints, 1)]).system[:, :-1]
    return np.asarray(np.vecdot(jacobian, np.linalg.solve(hessian, jacobian.T).T).reshape(JOINTS, 3))


@njit(cache=True, nogil=True, fastmath=True)
def _weighted_system(
    rows: Rows, points: np.ndarray, twists: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    system, weights, cost = np.empty((len(rows), POSE_SIZE + 1), np.float32), np.empty(len(rows)), 0.0
    for row in range(len(rows)):
        growth = 1 + (rows[row, RESIDUAL] / rows[row, KNEE]) ** 2
        cost += rows[row, KNEE] ** 2 * np.log(growth)
        weights[row] = weight = 1 / np.sqrt(growth)
        point, force = int(rows[row, POINT]), (rows[row, 1], rows[row, 2], rows[row, 3])
        wrench = cross((points[point, 0], points[point, 1], points[point, 2]), force) + force
        for value in range(POSE_SIZE):
            rate = 0.0
            for axis in range(6):
                rate += wrench[axis] * twists[axis, value]
            system[row, value] = weight * reach[point, value] * rate
        system[row, POSE_SIZE] = weight * rows[row, RESIDUAL]
    return system, weights, cost
