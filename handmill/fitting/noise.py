"""How far each of a detector's points may be off."""

import numpy as np
from jaxtyping import Float

from handmill.detection.description import Calibration
from handmill.fitting.hands import HELD, Hands
from handmill.hand.skeleton import BONES

# The open hand's, at its average shape.
_BONE_M = np.r_[42, 31, 33, 24, 88, 37, 24, 22, 85, 41, 27, 24, 80, 37, 26, 24, 77, 29, 20, 21] / 1000
_FORESHORTENING = np.sqrt(2 / 3)  # of a bone that points anywhere
_LEAST_M, _GREATEST_M = 1e-4, 0.1


def spread_m(hands: Hands) -> Float[np.ndarray, "hands 21 2"]:
    """The detector's spread at the size of an average hand. NaN where it gives none."""
    seen = (hands.confidence[:, BONES] > 0).all(axis=-1)
    bones_px = np.diff(hands.points[:, BONES], axis=2)[:, :, 0]
    across, along = np.vecdot(bones_px, bones_px), np.diff(hands.depth[:, BONES])[..., 0] ** 2
    lengths_px = np.sqrt(np.where(np.isfinite(along), across + along, across / _FORESHORTENING**2))
    pixel_m = np.vecdot(seen, _BONE_M) / np.vecdot(seen, lengths_px)
    return (np.where(hands.spread > 0, hands.spread, np.nan) * pixel_m[:, None, None]).clip(
        _LEAST_M, _GREATEST_M
    )


def noise_m(hands: Hands, detector: Calibration) -> Float[np.ndarray, "hands 21 2"]:
    """Each joint's standard deviation at confidence one: along an axis of the picture, and in depth."""
    usual = np.broadcast_to([detector.noise_m, detector.depth_noise_m], hands.spread.shape)
    if np.isnan(hands.spread).all():
        return usual
    own = spread_m(hands) * detector.spread_factors
    own[hands.confidence >= HELD, 0] = np.nan  # a person has placed the joint
    return np.where(np.isnan(own), usual, own)
