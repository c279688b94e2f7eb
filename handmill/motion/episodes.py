"""Cutting a sequence into episodes: where both hands are absent, and where the wrists pause."""

import numpy as np
import scipy  # which loads its slow `signal` only on first use
from jaxtyping import Bool, Float, Int
from scipy.ndimage import gaussian_filter1d

from handmill.motion.gaps import interpolated

_SHORTEST_S = 1.0
_BLUR_S = 0.1
_PAUSE_M_S = 0.1  # a pause is slower than this, between moves that are faster by as much


def episodes(
    places: Float[np.ndarray, "frames 2 3"], is_present: Bool[np.ndarray, "frames 2"], time_s: np.ndarray
) -> Int[np.ndarray, " frames"]:
    """Each frame's episode, from 0, or -1 if it has no hand.

    `places` are the wrists as seen from the camera, along axes that do not turn with it; NaN where unseen.
    """
    has_hand = is_present[:, 0] | is_present[:, 1]
    starts = has_hand & ~np.r_[False, has_hand[:-1]]
    if len(time_s) > 2:
        frame_s = max(np.median(np.diff(time_s)), 1e-3)
        speeds = np.array([_speed_m_s(places[:, side], time_s, frame_s) for side in (0, 1)])
        speed, shortest = (speeds * is_present.T).max(axis=0), int(np.ceil(_SHORTEST_S / frame_s))
        stops = np.flatnonzero(has_hand & ~np.r_[has_hand[1:], False]) + 1
        for start, stop in zip(np.flatnonzero(starts), stops, strict=True):
            pauses, _ = scipy.signal.find_peaks(
                -speed[start:stop], -_PAUSE_M_S, distance=shortest, prominence=_PAUSE_M_S
            )
            starts[start + pauses[(pauses >= shortest) & (pauses <= stop - start - shortest)]] = True
    return np.where(has_hand, np.cumsum(starts) - 1, -1)


def _speed_m_s(places: Float[np.ndarray, "frames 3"], time_s: np.ndarray, frame_s: float) -> np.ndarray:
    """Across the line of sight, since the distance is far less sure."""
    if not (is_seen := np.isfinite(places).all(axis=1)).any():
        return np.zeros(len(time_s))
    places = gaussian_filter1d(interpolated(places[is_seen], time_s[is_seen], time_s), _BLUR_S / frame_s, 0)
    distance = np.linalg.norm(places, axis=1)
    turn = np.linalg.norm(np.gradient(places / distance[:, None], axis=0), axis=1)
    return np.asarray(turn * distance / np.maximum(np.gradient(time_s), 1e-3))
