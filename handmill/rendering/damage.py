"""Harder copies of a hand's picture, for which its label still holds: covered, blurred, small or grey."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float

from handmill.hand.arrays import Picture
from handmill.rendering.degrade import streak

Keypoints = Float[np.ndarray, "21 2"]

_COVERED_SHARE, _BLURRED_SHARE, _SMALL_SHARE, _GREY_SHARE = 0.45, 0.35, 0.15, 0.08
_COVER_SIZES, _MOVES = (0.2, 0.8), (0.04, 0.36)  # in hand sizes
_SMALL_PX = (24, 64)
_LUMA = np.array([0.11, 0.59, 0.3])


def damage(
    bgr: Picture, keypoints: Keypoints, patterns: Sequence[Picture], random: np.random.Generator
) -> tuple[Picture, Bool[np.ndarray, " 21"]]:
    """A square picture in other light, mostly with some damage, and which keypoints are not covered."""
    size_px, shows = max(np.ptp(keypoints, axis=0).max(), 1), np.ones(21, bool)
    if random.random() < _COVERED_SHARE:
        bgr, shows = _covered(bgr, keypoints, size_px, patterns[int(random.integers(len(patterns)))], random)
    if random.random() < _BLURRED_SHARE:
        bgr = _blurred(bgr, size_px * random.uniform(*_MOVES), random)
    if random.random() < _SMALL_SHARE:
        bgr = _shrunken(bgr, min(random.uniform(*_SMALL_PX) / size_px, 1), random)
    saturation = 0 if random.random() < _GREY_SHARE else random.uniform(0.6, 1.3)
    gains = random.lognormal(0, 0.05, (3, 1)) * random.lognormal(0, 0.15)
    return cv2.transform(bgr, gains * (saturation * np.eye(3) + (1 - saturation) * _LUMA)), shows


def _covered(
    bgr: Picture, keypoints: Keypoints, size_px: float, pattern: Picture, random: np.random.Generator
) -> tuple[Picture, Bool[np.ndarray, " 21"]]:
    """A disc, a box or a bar near a joint, in any colour and with some of the pattern."""
    centre = random.choice(keypoints) + random.normal(0, 0.05 * size_px, 2)
    is_bar = random.random() < 0.2
    sides = size_px * random.uniform(*_COVER_SIZES, 2) * ((4, 0.4) if is_bar else 1)
    box, mask = (centre.tolist(), sides.tolist(), random.uniform(0, 180)), np.zeros(bgr.shape[:2], np.uint8)
    if random.random() < 0.5:
        cv2.ellipse(mask, box, 1, cv2.FILLED)
    else:
        cv2.fillConvexPoly(mask, cv2.boxPoints(box).astype(np.int32), 1)
    contrast = random.random()
    tint = np.column_stack([contrast * np.eye(3), (1 - contrast) * random.uniform(0, 255, 3)])
    cover = cv2.transform(cv2.resize(pattern, mask.shape), tint)
    x, y = keypoints.round().astype(int).clip(0, len(mask) - 1).T
    return cv2.copyTo(cover, mask, bgr.copy()), mask[y, x] == 0


def _blurred(bgr: Picture, move_px: float, random: np.random.Generator) -> Picture:
    """By a straight motion, or now and then out of focus."""
    if random.random() < 0.15:
        return cv2.GaussianBlur(bgr, (0, 0), move_px / 8)
    return cv2.filter2D(bgr, -1, streak(move_px / 2, random))


def _shrunken(bgr: Picture, scale: float, random: np.random.Generator) -> Picture:
    """As from a JPEG of that scale."""
    small = cv2.resize(bgr, [max(round(scale * len(bgr)), 8)] * 2, interpolation=cv2.INTER_AREA)
    _, encoded = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(50, 95))])
    return cv2.resize(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), bgr.shape[:2])
