"""In which frames a hand is seen, filled in or absent."""

import numpy as np
from jaxtyping import Bool, Float, UInt8

ABSENT, SEEN, FILLED = 0, 1, 2
LONGEST_GAP_S = 0.6  # between the frames that show a hand
_BRIDGED_S = LONGEST_GAP_S + 1e-6  # times are rounded


def states(is_seen: Bool[np.ndarray, " frames"], time_s: np.ndarray) -> UInt8[np.ndarray, " frames"]:
    before_s, after_s = unseen_for(is_seen, time_s)
    is_bridged = before_s + after_s <= _BRIDGED_S
    return np.where(is_seen, SEEN, np.where(is_bridged, FILLED, ABSENT)).astype(np.uint8)


def unseen_for(is_seen: Bool[np.ndarray, " frames"], time_s: np.ndarray) -> Float[np.ndarray, "2 frames"]:
    """The seconds since the hand was last seen, and until it is seen next."""
    last_s = np.maximum.accumulate(np.where(is_seen, time_s, -np.inf))
    next_s = np.minimum.accumulate(np.where(is_seen, time_s, np.inf)[::-1])[::-1]
    return np.array([time_s - last_s, next_s - time_s])


def steps_s(time_s: Float[np.ndarray, " frames"]) -> Float[np.ndarray, " frames"]:
    """The time since the frame before, which is infinite across a long gap."""
    step_s = np.diff(time_s, prepend=-np.inf)
    return np.where((step_s > 1e-4) & (step_s <= _BRIDGED_S), step_s, np.inf)


def interpolated(values: np.ndarray, known_s: np.ndarray, time_s: np.ndarray) -> np.ndarray:
    """Rows of any shape, along straight lines between the known ones."""
    place = np.interp(time_s, known_s, np.arange(len(known_s)))
    before, share = place.astype(int), (place % 1).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray((1 - share) * values[before] + share * values[np.ceil(place).astype(int)])
