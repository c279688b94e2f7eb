"""The evidence about a hand. A `Term` is a function from the posed hand to rows of residuals.

A row says how far one point is from where it should be, in standard deviations, and how that changes as the
point moves. A residual of two points has a row for each, which holds the other still.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from handmill.fitting.solver.rig import JOINTS, Pose, Posed

# The columns of a row. Past its knee a residual counts less and less, as in Cauchy's loss.
POINT, SLOPE, RESIDUAL, KNEE, ROW_SIZE = 0, slice(1, 4), 4, 5, 6

Rows = Float[np.ndarray, "rows 6"]


class PosePrior(NamedTuple):
    """Draws the pose's own values to `mean`. `precision` is an inverse variance for each, and 0 for none."""

    mean: Pose
    precision: Pose


PointTerm = Callable[[Posed], Rows]
Term = PointTerm | PosePrior

_TWICE, _THRICE = np.arange(JOINTS).repeat(2), np.arange(JOINTS).repeat(3)
_AXES = np.tile(np.eye(3), (JOINTS, 1))
_NEAREST_MM = 20  # keeps a trial pose's joints in front of the camera


def make_rows(
    points: Int[np.ndarray, " rows"], slopes: np.ndarray, residuals: np.ndarray, knee: float
) -> Rows:
    rows = np.empty((len(points), ROW_SIZE))
    rows[:, POINT], rows[:, SLOPE], rows[:, RESIDUAL], rows[:, KNEE] = points, slopes, residuals, knee
    return rows


def position_term(
    targets: Float[np.ndarray, "21 3"], sigma_mm: np.ndarray | float, knee: float = 2
) -> PointTerm:
    """Draws the joints to targets. `sigma_mm` is one number, or one for each joint and axis."""
    scale = 1 / np.broadcast_to(sigma_mm, targets.shape).ravel()
    slopes = _AXES * scale[:, None]
    return lambda posed: make_rows(_THRICE, slopes, scale * (posed.joints - targets).ravel(), knee)


def reprojection_term(
    pixels: Float[np.ndarray, "21 2"], K: np.ndarray, weights: Float[np.ndarray, "21"], knee: float = 2
) -> PointTerm:
    """Draws the joints onto keypoints. `weights` are inverse standard deviations in pixels, 0 for none.

    A camera with a negative focal length in x sees a left hand.
    """
    lines = (K[:2] - pixels[..., None] * K[2]) * weights[:, None, None]

    def term(posed: Posed) -> Rows:
        z = np.maximum(posed.joints[:, 2:], _NEAREST_MM)
        errors = np.vecdot(lines, posed.joints[:, None]) / z
        slopes = (lines - errors[..., None] * K[2]) / z[..., None]
        return make_rows(_TWICE, slopes.reshape(-1, 3), errors.ravel(), knee)

    return term
