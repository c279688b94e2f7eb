"""Divides a video into shots. A cut changes the picture far more than the frames around it do."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32
from scipy.ndimage import rank_filter

from handmill.detection.scenes import Thumbnail, changed

_LEAST_CHANGE = 0.04
_CONTRAST = 3.0
# A video that was converted to a higher rate repeats its frames, so the nearest ones may show no change.
_NEIGHBOURS = 4


def change(before: Thumbnail, after: Thumbnail) -> float:
    """The share of the picture that has changed."""
    return float(changed(cv2.blur(before, (3, 3)), cv2.blur(after, (3, 3))).mean())


def is_jump(now: float | np.ndarray, usual: float | np.ndarray) -> Bool[np.ndarray, "*frames"]:
    return np.greater(now, np.maximum(_LEAST_CHANGE, _CONTRAST * usual))


def cuts(changes: Float32[np.ndarray, " frames"]) -> Bool[np.ndarray, " frames"]:
    """Whether each frame starts a new shot, from its change since the frame before."""
    around = np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1) != 0
    return is_jump(changes, rank_filter(changes, -1, footprint=around, mode="constant"))
