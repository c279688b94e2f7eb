"""Cheap comparisons of pictures: cuts, and what has changed."""

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

_CHANGE_LEVELS = 16
_BLACK_LEVEL = 8

Thumbnail = UInt8[np.ndarray, "rows columns 3"]


def changed(before: Thumbnail, after: Thumbnail) -> Bool[np.ndarray, "rows columns"]:
    return _grey(cv2.absdiff(before, after)) > _CHANGE_LEVELS


def is_cut(before: Thumbnail, after: Thumbnail) -> bool:
    """Whether over half of the picture changed, leaving aside black bars and what a slow pan would do."""
    if before.shape != after.shape:
        return True
    before, after = cv2.blur(before, (5, 5)), cv2.blur(after, (5, 5))
    lit = _grey(cv2.max(before, after)) > _BLACK_LEVEL
    return bool(np.count_nonzero(changed(before, after)) > max(np.count_nonzero(lit) / 2, lit.size / 10))


def _grey(bgr: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
