"""Depth as pictures for people: colour for distance, and shading for slope."""

import cv2
import numpy as np
from jaxtyping import Bool

from handmill.annotation.depth.crop import CROP_PX, CUBE_MM, MM_PER_PX, Crop
from handmill.annotation.depth.sequence import Depth
from handmill.hand.arrays import Picture

# From near to far. The colours are pale, so that joints drawn over them stand out.
_NEAR_TO_FAR_BGR = np.array([(205, 235, 255), (165, 180, 205), (160, 135, 120), (110, 70, 55)])
_COLOURS = cv2.resize(_NEAR_TO_FAR_BGR.astype(np.float32)[None], (342, 1))[0, 43:299]
_HAND_DEPTH_MM, _SCENE_DEPTH_MM = 140, 900
_DIMMING = 3


def crop_picture(crop: Crop, zoom: int = 1) -> Picture:
    """The hand in its dimmed surroundings, with sides of `zoom` times the crop's."""
    picture = _shaded(crop.depth, crop.is_hand, MM_PER_PX, _HAND_DEPTH_MM)
    picture += _shaded(crop.surroundings, np.isfinite(crop.surroundings), MM_PER_PX, CUBE_MM) // _DIMMING
    return np.asarray(cv2.resize(picture, (zoom * CROP_PX,) * 2, interpolation=cv2.INTER_CUBIC))


def frame_picture(depth: Depth) -> Picture:
    return _shaded(depth, depth > 0, 2.5, _SCENE_DEPTH_MM)


def _shaded(
    depth: Depth, shown: Bool[np.ndarray, "height width"], mm_per_px: float, range_mm: float
) -> Picture:
    if not shown.any():
        return np.zeros((*depth.shape, 3), np.uint8)
    near = np.float32(np.quantile(depth[shown][::7], 0.005))
    behind = np.where(shown, depth - near, np.float32(3 * range_mm))
    behind = cv2.bilateralFilter(np.where(shown, behind, cv2.erode(behind, np.ones((3, 3)))), 5, 6, 1.5)
    down, right = np.gradient(behind, mm_per_px)
    light = (1 + 0.25 * (down + right).clip(-2, 2)) / np.sqrt(1 + 0.6 * (down**2 + right**2))
    colours = _COLOURS.take((behind * (255 / range_mm)).clip(0, 255).astype(np.uint8), axis=0)
    return np.asarray(cv2.convertScaleAbs(colours * (shown * (0.35 + 0.62 * light))[..., None]))
