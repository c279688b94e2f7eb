"""What neighbouring frames say about a hand: which of its rivals is right, and where its joints are.

Rows are in order of time. `step_s` is the time since the row before, and infinite across a cut or a gap.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numba import njit
from scipy.linalg import solveh_banded

from handmill.fitting.rivals import Rivals

Steps = Float[np.ndarray, " hands"]

_DEPTH_SLACK_M = 0.004  # how far apart in depth two frames' minima lie when nothing moves
_DEPTH_SPEED_M_S = 0.03
_TAIL = 2.0

_ACCELERATION = 0.02  # the power of a joint's random acceleration, in m^2/s^3
_SUDDEN = 4.0
_PIXEL_NOISE_M = 0.002
_DEPTH_NOISE_M = 0.008
_DISTANCE_NOISE_M = 0.05


def weigh_over_time(rivals: Rivals, step_s: Steps) -> Rivals:
    """Each rival's mass given the whole run: a hidden Markov chain, in which depth changes slowly."""
    depth = rivals.depths
    squares = np.vecdot(depth, depth)
    apart = (squares[:-1, :, None] + squares[1:, None] - 2 * depth[:-1] @ depth[1:].mT).clip(0) / 21
    allowed = (_DEPTH_SLACK_M**2 + np.square(_DEPTH_SPEED_M_S * step_s[1:, None, None])).astype(np.float32)
    nearest_s = np.minimum(step_s, np.append(step_s[1:], np.inf))
    own = rivals.shares
    support = _support(own, (1 + apart / allowed) ** -_TAIL, np.isfinite(step_s))
    on_run = np.isfinite(nearest_s)[:, None]
    return replace(
        rivals, log_mass=np.where(on_run, np.log(own * support + 1e-300), rivals.log_mass).astype(np.float32)
    )


@njit(nogil=True, cache=True)
def _support(own: np.ndarray, transitions: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """The product of the forward and the backward messages."""
    hands, count = own.shape
    forward, backward = np.ones((hands, count)), np.ones((hands, count))
    for later in range(1, hands):
        if linked[later]:
            _pass_on(own[later - 1], forward[later - 1], transitions[later - 1], forward[later])
    for later in range(hands - 1, 0, -1):
        if linked[later]:
            _pass_on(own[later], backward[later], transitions[later - 1].T, backward[later - 1])
    return forward * backward


@njit(nogil=True)
def _pass_on(own: np.ndarray, received: np.ndarray, transitions: np.ndarray, sent: np.ndarray) -> None:
    total = 0.0
    for j in range(len(sent)):
        message = 1e-30
        for i in range(len(own)):
            message += own[i] * received[i] * transitions[i, j]
        sent[j] = message
        total += message
    for j in range(len(sent)):
        sent[j] /= total


def smooth_points(
    points: Float[np.ndarray, "hands 21 3"], confidence: Float[np.ndarray, "hands 21"], step_s: Steps
) -> Float[np.ndarray, "hands 21 3"]:
    """Camera-space points in smooth motion. Direction, depth and distance are each as sure as a picture makes them."""
    distance = points[..., 2].mean(axis=1)[:, None, None]
    rays, depth = points[..., :2] / points[..., 2:], points[..., 2:] - distance
    trust = np.maximum(confidence, 0.05)
    held = confidence > 1
    weights = trust / _PIXEL_NOISE_M**2
    smooth_rays = _smooth(rays, weights, step_s, held, distance)
    lag = ((rays - smooth_rays) * trust[..., None]).sum(axis=1, keepdims=True) / trust.sum(axis=1)[
        :, None, None
    ]
    smooth_rays += _smooth(
        lag, weights.sum(axis=1, keepdims=True), step_s, held.any(axis=1, keepdims=True), distance
    )
    depth = _smooth(depth, np.minimum(trust, 1) / _DEPTH_NOISE_M**2, step_s, held)
    z = depth + _smooth(
        distance, np.full((len(points), 1), _DISTANCE_NOISE_M**-2), step_s, np.zeros((len(points), 1), bool)
    )
    return np.concatenate([smooth_rays * z, z], axis=-1)


def _smooth(
    values: Float[np.ndarray, "hands points axes"],
    weights: Float[np.ndarray, "hands points"],
    step_s: Steps,
    held: np.ndarray,
    unit_m: np.ndarray | float = 1.0,
) -> Float[np.ndarray, "hands points axes"]:
    """Least squares with a heavy-tailed penalty on acceleration, which lets a sudden move through."""
    before, after = step_s[1:-1, None], step_s[2:, None]
    to_acceleration = np.stack([1 / before, -1 / before - 1 / after, 1 / after])
    unit_m = np.broadcast_to(unit_m, (len(values), 1, 1))[..., 0]
    stiffness, weights = unit_m[1:-1] ** 2 * 2 / (before + after) / _ACCELERATION, weights * unit_m**2
    gives_way = ~(held[:-2] | held[1:-1] | held[2:])
    smooth = values
    for _ in range(3):
        change = sum(
            factor[..., None] * smooth[k : len(smooth) - 2 + k] for k, factor in enumerate(to_acceleration)
        )
        surprise = stiffness * np.vecdot(change, change) * gives_way
        smooth = _solve(values, weights, to_acceleration, stiffness / (1 + surprise / _SUDDEN))
    return smooth


def _solve(values: np.ndarray, weights: np.ndarray, factors: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """All points' pentadiagonal systems, end to end, as one."""
    hands, points, axes = values.shape
    bands = np.zeros((3, hands, points))
    bands[0] = weights
    for i in range(3):
        for j in range(i, 3):
            bands[j - i, i : hands - 2 + i] += stiffness * factors[i] * factors[j]
    right = (weights[..., None] * values).swapaxes(0, 1).reshape(-1, axes)
    solved = solveh_banded(bands.mT.reshape(3, -1), right, lower=True, check_finite=False)
    return solved.reshape(points, hands, axes).swapaxes(0, 1)
