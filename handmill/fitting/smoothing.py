"""The smoother: weighted least squares with a heavy-tailed penalty on acceleration."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solveh_banded

_ACCELERATION = 0.02  # the power of a joint's random acceleration, in m^2/s^3
_SUDDEN = 4.0  # the squared acceleration, in variances, from which a move counts as deliberate
_REWEIGHTINGS = 3


def smooth(
    values: Float[np.ndarray, "frames points axes"],
    weights: Float[np.ndarray, "frames points *correlated"],
    step_s: Float[np.ndarray, " frames"],
    held: Bool[np.ndarray, "frames points"],
    unit_m: Float[np.ndarray, "frames 1"],
) -> Float[np.ndarray, "frames points axes"]:
    """The values in smooth motion. A sudden move is let through, except beside a value that is `held`.

    A unit of the values is `unit_m` metres. `weights` are inverse variances in metres, or each frame's
    inverse covariance matrix. `step_s` is the time since the frame before, and infinite across a gap.
    """
    before, after = step_s[1:-1, None], step_s[2:, None]
    factors = np.stack([1 / before, -1 / before - 1 / after, 1 / after])  # they give the change of velocity
    stiffness = unit_m[1:-1] ** 2 * 2 / (before + after) / _ACCELERATION
    gives_way = ~(held[:-2] | held[1:-1] | held[2:])
    blocks = weights[..., None, None] if weights.ndim == 2 else weights[:, None]
    blocks, smoothed = blocks * unit_m[..., None, None] ** 2, values
    for _ in range(_REWEIGHTINGS):
        change = sum(factors[k, ..., None] * smoothed[k : len(smoothed) - 2 + k] for k in range(3))
        surprise = stiffness * np.square(change).sum(axis=-1) * gives_way
        smoothed = _solve(values, blocks, factors, stiffness / (1 + surprise / _SUDDEN))
    return smoothed


def _solve(values: np.ndarray, blocks: np.ndarray, factors: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """The banded systems of all groups of correlated points, end to end, as one."""
    (frames, groups, size, _), axes = blocks.shape, values.shape[-1]
    bands = np.zeros((2 * size + 1, frames, groups, size))
    for below in range(size):
        bands[below, ..., : size - below] = blocks.diagonal(-below, 2, 3)
    for i, j in zip(*np.triu_indices(3), strict=True):
        coupling = (stiffness * factors[i] * factors[j]).reshape(-1, groups, size)
        bands[(j - i) * size, i : i + len(coupling)] += coupling
    right = np.einsum("fgij,fgjx->gfix", blocks, values.reshape(frames, groups, size, axes))
    solved = solveh_banded(
        bands.swapaxes(1, 2).reshape(len(bands), -1), right.reshape(-1, axes), lower=True, check_finite=False
    )
    return solved.reshape(right.shape).swapaxes(0, 1).reshape(values.shape)
