"""The smoother: weighted least squares with a heavy-tailed penalty on acceleration."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solveh_banded

_ACCELERATION = 0.02  # the power of a joint's random acceleration, in m^2/s^3
_SUDDEN = 4.0  # the squared acceleration, in variances, from which a move counts as deliberate
_REWEIGHTINGS = 3


def smooth(
    values: Float[np.ndarray, "frames points axes"],
    weights: Float[np.ndarray, "frames points"],
    step_s: Float[np.ndarray, " frames"],
    held: Bool[np.ndarray, "frames points"],
    unit_m: Float[np.ndarray, "frames 1"],
) -> Float[np.ndarray, "frames points axes"]:
    """The values in smooth motion. A sudden move is let through, except beside a value that is `held`.

    `weights` are inverse variances in metres, and `unit_m` the metres in a unit of the values. `step_s` is
    the time since the frame before, and infinite across a cut or a gap.
    """
    before, after = step_s[1:-1, None], step_s[2:, None]
    factors = np.stack([1 / before, -1 / before - 1 / after, 1 / after])  # they give the change of velocity
    stiffness = unit_m[1:-1] ** 2 * 2 / (before + after) / _ACCELERATION
    gives_way = ~(held[:-2] | held[1:-1] | held[2:])
    smoothed = values
    for _ in range(_REWEIGHTINGS):
        change = sum(factors[k, ..., None] * smoothed[k : len(smoothed) - 2 + k] for k in range(3))
        surprise = stiffness * np.square(change).sum(axis=-1) * gives_way
        smoothed = _solve(values, weights * unit_m**2, factors, stiffness / (1 + surprise / _SUDDEN))
    return smoothed


def _solve(values: np.ndarray, weights: np.ndarray, factors: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """All points' pentadiagonal systems, end to end, as one."""
    frames, points, axes = values.shape
    bands = np.zeros((3, frames, points))
    bands[0] = weights
    for i in range(3):
        for j in range(i, 3):
            bands[j - i, i : frames - 2 + i] += stiffness * factors[i] * factors[j]
    right = (weights[..., None] * values).swapaxes(0, 1).reshape(-1, axes)
    solved = solveh_banded(bands.mT.reshape(3, -1), right, lower=True, check_finite=False)
    return solved.reshape(points, frames, axes).swapaxes(0, 1)
