"""Recolourings of a crop. The palm network misses most hands that lack the hue of skin."""

from collections.abc import Callable
from functools import reduce

import cv2
import numpy as np

from handmill.hand.arrays import Picture

Recolour = Callable[[Picture], Picture]

_SKIN_FROM_BGR = np.outer([0.72, 0.9, 1.2], np.full(3, 1 / 3))
_GREY_LEVELS, _GREY_COLOURED_SHARE = 6, 0.006
_MAX_GAIN = 3
_OFF_HUE_LEVELS = 12


def unchanged(bgr: Picture) -> Picture:
    return bgr


def skin_hued(bgr: Picture) -> Picture:
    """Each pixel's channels in rising order, which leaves skin as it is and gives a glove its hue."""
    blue, green, red = cv2.split(bgr)
    low, high = cv2.min(blue, green), cv2.max(blue, green)
    return brightened(cv2.merge([cv2.min(low, red), cv2.max(low, cv2.min(high, red)), cv2.max(high, red)]))


def skin_tinted(bgr: Picture) -> Picture:
    """All in shades of skin: for grey pictures, and for white or black gloves."""
    return brightened(cv2.transform(bgr, _SKIN_FROM_BGR))


def skin_tinted_smooth(bgr: Picture) -> Picture:
    """For noisy grey pictures, as from an infrared camera."""
    return skin_tinted(cv2.GaussianBlur(bgr, (0, 0), 0.7))


def skin_hued_if_gloved(crop: Picture) -> Picture:
    """For the crop of one hand, whose middle shows the hand's colour."""
    margin = len(crop) * 7 // 16
    blue, green, red, _ = cv2.mean(crop[margin:-margin, margin:-margin])
    return skin_hued(crop) if max(blue, green) > red + _OFF_HUE_LEVELS else crop


def is_grey(bgr: Picture) -> bool:
    channels = cv2.split(bgr)
    chroma = reduce(cv2.max, channels) - reduce(cv2.min, channels)
    return bool(np.count_nonzero(chroma > _GREY_LEVELS) < _GREY_COLOURED_SHARE * chroma.size)


def brightened(bgr: Picture) -> Picture:
    """Lift a dark picture as far as its brightest parts allow."""
    level = max(int(bgr[::8, ::8].max()), 1)
    return cv2.convertScaleAbs(bgr, alpha=min(255 / level, _MAX_GAIN))
