"""Robust Gauss-Newton descent on one frame's pose.

Every kind of evidence is a `Term`, which answers a posed hand with rows. A row says how far one point is from
where it should be (in standard deviations), and how that changes as the point moves.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numba import njit
from scipy.linalg.lapack import dposv

from handmill.annotation.rig import ANGLES, JOINTS, POSE_SIZE, Pose, Posed, Rig, stepped
from handmill.hand.prior import PosePrior

# The columns of a row. Past its knee a residual counts less and less, as in Cauchy's loss.
POINT, SLOPE, RESIDUAL, KNEE, ROW_SIZE = 0, slice(1, 4), 4, 5, 6

Rows = Float[np.ndarray, "rows 6"]
Term = Callable[[Posed], Rows]

PRIOR_WEIGHT = 0.25
_LIMIT_SIGMA = 0.08  # radians
# Steps are held back as by a prior of these deviations about the present pose.
DAMPING = np.diag(np.r_[np.full(3, 0.1), np.full(3, 10.0), np.full(30, 0.2)] ** -2.0)
_SETTLED_MM = 0.25
_JOINT_ROWS = np.c_[np.arange(JOINTS).repeat(3), np.tile(np.eye(3), (JOINTS, 1)), np.zeros(63), np.ones(63)]


class Linearised(NamedTuple):
    """The cost near a pose is cost + 2 gradient.step + step.hessian.step."""

    cost: float
    gradient: Pose
    hessian: Float[np.ndarray, "36 36"]


class Solved(NamedTuple):
    pose: Pose
    cost: float


def make_rows(
    points: Int[np.ndarray, " rows"], slopes: np.ndarray, residuals: np.ndarray, knee: float
) -> Rows:
    rows = np.empty((len(points), ROW_SIZE))
    rows[:, POINT], rows[:, SLOPE], rows[:, RESIDUAL], rows[:, KNEE] = points, slopes, residuals, knee
    return rows


def pull_joints(targets: Float[np.ndarray, "21 3"], sigma_mm: np.ndarray | float, knee: float = 2) -> Term:
    """A term that draws the joints to targets. `sigma_mm` is one number, or one for each joint and axis."""
    scale = 1 / np.broadcast_to(sigma_mm, targets.shape).ravel()
    constant = make_rows(_JOINT_ROWS[:, POINT], _JOINT_ROWS[:, SLOPE] * scale[:, None], scale, knee)
    return partial(_pull, constant, targets)


def _pull(constant: Rows, targets: Float[np.ndarray, "21 3"], posed: Posed) -> Rows:
    rows = constant.copy()
    rows[:, RESIDUAL] *= (posed.joints - targets).ravel()
    return rows


def descend(rig: Rig, pose: Pose, terms: Sequence[Term], steps: int) -> Solved:
    """The best pose met within `steps` steps. The cost may rise, as rows change their points."""
    best, before = Solved(pose, np.inf), np.full((JOINTS, 3), np.inf)
    for remaining in range(steps, -1, -1):
        posed = rig.posed(pose)
        cost, gradient, hessian = linearise(rig, pose, posed, gather(terms, posed))
        if cost < best.cost:
            best = Solved(pose, cost)
        if not remaining or np.abs(posed.joints - before).max() < _SETTLED_MM:
            break
        pose, before = stepped(pose, -dposv(hessian + DAMPING, gradient)[1]), posed.joints
    return best


def best_of(rig: Rig, starts: Sequence[Pose], terms: Sequence[Term], steps: int) -> Solved:
    return min((descend(rig, start, terms, steps) for start in starts), key=lambda solved: solved.cost)


def gather(terms: Sequence[Term], posed: Posed) -> Rows:
    return np.concatenate([term(posed) for term in terms])


def linearise(rig: Rig, pose: Pose, posed: Posed, rows: Rows) -> Linearised:
    """The rows' cost together with the pose prior's."""
    system, _, cost = weighted_system(rows, posed.points, posed.hinges, rig.reach)
    products = system.T @ system
    gradient, hessian = products[-1, :-1], products[:-1, :-1]
    return Linearised(cost + _add_prior(rig.prior, pose[ANGLES], gradient, hessian), gradient, hessian)


def joint_jacobian(rig: Rig, posed: Posed) -> Float[np.ndarray, "63 36"]:
    return np.asarray(weighted_system(_JOINT_ROWS, posed.points, posed.hinges, rig.reach)[0][:, :-1])


def _add_prior(prior: PosePrior, angles: np.ndarray, gradient: np.ndarray, hessian: np.ndarray) -> float:
    """The likeliest component of the mixture, and the joints' limits."""
    offsets = angles - prior.means
    pulls = (prior.precisions @ offsets[..., None])[..., 0]
    costs = np.vecdot(pulls, offsets) + 2 * (prior.log_peaks.max() - prior.log_peaks)
    nearest = costs.argmin()
    beyond = (angles - np.minimum(np.maximum(angles, prior.lower), prior.upper)) / _LIMIT_SIGMA
    gradient[ANGLES] += PRIOR_WEIGHT * pulls[nearest] + beyond / _LIMIT_SIGMA
    hessian[ANGLES, ANGLES] += PRIOR_WEIGHT * prior.precisions[nearest] + np.diag(
        (beyond != 0) / _LIMIT_SIGMA**2
    )
    return float(PRIOR_WEIGHT * costs[nearest] + beyond @ beyond)


@njit(cache=True, nogil=True, fastmath=True)
def weighted_system(
    rows: Rows, points: np.ndarray, hinges: np.ndarray, reach: np.ndarray
) -> tuple[Float[np.ndarray, "rows 37"], Float[np.ndarray, " rows"], float]:
    """Each row's derivatives and residual, times its robust weight; those weights; and the robust cost."""
    system, weights, cost = np.zeros((len(rows), POSE_SIZE + 1)), np.empty(len(rows)), 0.0
    for row in range(len(rows)):
        growth = 1 + (rows[row, RESIDUAL] / rows[row, KNEE]) ** 2
        cost += rows[row, KNEE] ** 2 * np.log(growth)
        weights[row] = weight = 1 / np.sqrt(growth)
        point, slope = (
            int(rows[row, POINT]),
            (weight * rows[row, 1], weight * rows[row, 2], weight * rows[row, 3]),
        )
        system[row, 0], system[row, 1], system[row, 2] = _torque(points, point, points[0], slope)
        system[row, 3], system[row, 4], system[row, 5] = slope
        system[row, POSE_SIZE] = weight * rows[row, RESIDUAL]
        for hinge in range(len(hinges)):
            if reach[point, hinge] > 0:
                x, y, z = _torque(points, point, hinges[hinge, 1], slope)
                turn = hinges[hinge, 0, 0] * x + hinges[hinge, 0, 1] * y + hinges[hinge, 0, 2] * z
                system[row, 6 + hinge] = reach[point, hinge] * turn
    return system, weights, cost


@njit(inline="always")
def _torque(points: np.ndarray, point: int, pivot: np.ndarray, force: tuple) -> tuple[float, float, float]:
    x, y, z = points[point, 0] - pivot[0], points[point, 1] - pivot[1], points[point, 2] - pivot[2]
    return y * force[2] - z * force[1], z * force[0] - x * force[2], x * force[1] - y * force[0]
