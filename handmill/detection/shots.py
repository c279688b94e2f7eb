"""Divides a video into shots. A cut changes the picture far more than the frames around it do."""

import cv2
import numpy as np
from jaxtyping import Bool, Float32
from scipy.ndimage import rank_filter

from handmill.detection.scenes import Thumbnail, changed

_LEAST_CHANGE = 0.04
_CONTRAST = 2.0
# A video that was converted to a higher rate repeats its frames, so the nearest ones may show no change.
_NEIGHBOURS = 4


def change(before: Thumbnail, after: Thumbnail) -> float:
    """The share of the picture that has changed by more than a shift of one cell explains."""
    before, after = cv2.blur(before, (3, 3)), cv2.blur(after, (3, 3))
    return float((changed(before, _nearest(after, before)) | changed(after, _nearest(before, after))).mean())


def is_jump(now: float | np.ndarray, usual: float | np.ndarray) -> Bool[np.ndarray, "*frames"]:
    return np.greater(now, _LEAST_CHANGE + _CONTRAST * usual)


def cuts(changes: Float32[np.ndarray, " frames"]) -> Bool[np.ndarray, " frames"]:
    """Whether each frame starts a new shot, from its change since the frame before."""
    around = np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1) != 0
    return is_jump(changes, rank_filter(changes, -1, footprint=around, mode="constant"))


def _nearest(picture: Thumbnail, wanted: Thumbnail) -> Thumbnail:
    """The colours nearest to the wanted ones that each cell and its neighbours span."""
    cells = np.ones((3, 3), np.uint8)
    return wanted.clip(cv2.erode(picture, cells), cv2.dilate(picture, cells))
