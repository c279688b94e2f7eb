"""Cheap comparisons of frames: cuts, and where the picture has changed."""

import cv2
import numpy as np
from jaxtyping import UInt8

THUMBNAIL_PX = 128
_CUT_DIFFERENCE = 18


def thumbnail(bgr: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "rows columns 3"]:
    """The frame at `THUMBNAIL_PX` on its long side. Its cost does not grow with the frame."""
    height, width = bgr.shape[:2]
    columns, rows = (max(1, round(side * THUMBNAIL_PX / max(height, width))) for side in (width, height))
    samples = cv2.resize(bgr, (2 * columns, 2 * rows), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(samples, (columns, rows), interpolation=cv2.INTER_AREA)


def is_cut(before: UInt8[np.ndarray, "rows columns 3"], after: UInt8[np.ndarray, "rows columns 3"]) -> bool:
    """Whether most of the picture changed between two thumbnails."""
    return before.shape != after.shape or np.mean(cv2.absdiff(before, after) > _CUT_DIFFERENCE) > 0.5
