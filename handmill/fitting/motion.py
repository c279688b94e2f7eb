"""What neighbouring frames say about a hand: which of its hypotheses is right, and where its joints are.

Rows are in order of time. `step_s` is the time since the row before, and infinite across a cut or a gap.
"""

from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float
from numba import njit

from handmill.fitting.hands import HELD
from handmill.fitting.hypotheses import Hypotheses
from handmill.fitting.smoothing import smooth

Steps: TypeAlias = Float[np.ndarray, " hands"]

_DEPTH_SLACK_M = 0.004  # how far apart in depth two frames' minima lie when nothing moves
_DEPTH_SPEED_M_S = 0.03

_LEAST_TRUST = 0.05  # in a missing joint, where the prior has put it
_CORRECTION_S, _CORRECTION_FRAMES = 0.15, 16  # how long, and for how many frames, a held joint is felt

# How far one frame's fit is off: across the view, in a joint's depth, and in the hand's distance.
_ACROSS_NOISE_M, _DEPTH_NOISE_M, _DISTANCE_NOISE_M = 0.002, 0.008, 0.05


def has_neighbour(step_s: Steps) -> Bool[np.ndarray, " hands"]:
    linked = np.isfinite(step_s)
    return linked | np.append(linked[1:], False)


def weigh_over_time(hypotheses: Hypotheses, step_s: Steps) -> Hypotheses:
    """Each hypothesis's mass given the whole run: a hidden Markov chain, in which depth changes slowly."""
    depths = hypotheses.depths
    squares = np.vecdot(depths, depths)
    apart = (squares[:-1, :, None] + squares[1:, None] - 2 * depths[:-1] @ depths[1:].mT).clip(0) / 21
    allowed = (_DEPTH_SLACK_M**2 + np.square(_DEPTH_SPEED_M_S * step_s[1:, None, None])).astype(np.float32)
    support = _support(hypotheses.shares, 1 / np.square(1 + apart / allowed), np.isfinite(step_s))
    return Hypotheses(hypotheses.solutions, hypotheses.log_mass + np.log(support).astype(np.float32))


@njit(nogil=True, cache=True)
def _support(shares: np.ndarray, transitions: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """The product of the forward and the backward messages."""
    hands, count = shares.shape
    messages = np.ones((2, hands, count))
    for backward in range(2):
        for step in range(1, hands):
            later = hands - step if backward else step
            source, target = later - 1 + backward, later - backward
            if linked[later]:
                total = 0.0
                for j in range(count):
                    message = 1e-30
                    for i in range(count):
                        transition = (
                            transitions[later - 1, j, i] if backward else transitions[later - 1, i, j]
                        )
                        weight = shares[source, i] * messages[backward, source, i] * transition
                        message += weight if weight > 0 else 0.0  # a NaN stops here
                    messages[backward, target, j] = message
                    total += message
                for j in range(count):
                    messages[backward, target, j] /= total
    return messages[0] * messages[1]


def smooth_points(
    points: Float[np.ndarray, "hands 21 3"], confidence: Float[np.ndarray, "hands 21"], step_s: Steps
) -> Float[np.ndarray, "hands 21 3"]:
    """Camera-space points in smooth motion. A held joint pulls its neighbours along."""
    usable = (np.abs(points) < 1e4).all(axis=(1, 2)) & (points[..., 2] > 1e-3).all(axis=1)
    points = np.where(usable[:, None, None], points, 1)
    step_s = np.where(usable & np.roll(usable, 1), step_s, np.inf)
    distance = points[..., 2:].mean(axis=1, keepdims=True)
    rays, depth = points[..., :2] / points[..., 2:], points[..., 2:] - distance
    nearness = nearness_to_held(confidence, step_s)
    held = nearness > 0.1
    trust = np.maximum(confidence, _LEAST_TRUST) * np.where(confidence >= HELD, 1, (1 - 0.95 * nearness) ** 3)
    any_held, all_trust = held.max(axis=1, keepdims=True), trust.sum(axis=1, keepdims=True)
    smooth_rays = smooth(rays, trust / _ACROSS_NOISE_M**2, step_s, held, distance[:, 0])
    # The joints together show the whole hand's motion far more surely than each one does.
    lag = (trust / all_trust)[:, None] @ (rays - smooth_rays)
    smooth_rays += smooth(lag, all_trust / _ACROSS_NOISE_M**2, step_s, any_held, distance[:, 0])
    ones = np.ones_like(all_trust)
    z = smooth(depth, np.minimum(trust, 1) / _DEPTH_NOISE_M**2, step_s, held, ones)
    z += smooth(distance, ones / _DISTANCE_NOISE_M**2, step_s, any_held, ones)
    return np.where(usable[:, None, None], np.concatenate([smooth_rays * z, z], axis=-1), np.nan)


def nearness_to_held(
    confidence: Float[np.ndarray, "hands 21"], step_s: Steps
) -> Float[np.ndarray, "hands 21"]:
    """One where a joint is held, and fading over the frames before and after."""
    held = confidence >= HELD
    nearness, fading = held.astype(float), np.exp(-step_s[1:, None] / _CORRECTION_S)
    for _ in range(_CORRECTION_FRAMES if held.any() else 0):
        nearness[1:] = np.maximum(nearness[1:], fading * nearness[:-1])
        nearness[:-1] = np.maximum(nearness[:-1], fading * nearness[1:])
    return nearness
