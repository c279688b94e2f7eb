"""The palm network: from a window of the frame to the regions that may hold a hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from handmill.detection.builtin.colours import Recolour
from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.regions import Region, upright_angle
from handmill.detection.builtin.weights import PALM
from handmill.hand.arrays import Picture

SIZE_PX = 192
SMALL_PALM = "small_palm"
"""The same network on fewer pixels, for a small window."""
SIZES_PX = {PALM: SIZE_PX, SMALL_PALM: 128}
_MIN_LOGIT = -1.5
_SAME_PALM_IOU = 0.3
_HAND_PER_PALM = 2.6


def anchor_grid(cells: int, per_cell: int) -> Float[np.ndarray, "anchors 2"]:
    steps = (np.arange(cells) + 0.5) / cells
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2).repeat(per_cell, axis=0)


@cache
def _anchors(size_px: int) -> Float[np.ndarray, "anchors 2"]:
    return np.concatenate([anchor_grid(size_px // 8, 2), anchor_grid(size_px // 16, 6)])


class Window(NamedTuple):
    region: Region
    recolour: Recolour
    network: str = PALM


@dataclass(frozen=True, eq=False)
class Palm:
    """A palm's box in frame pixels, and the region of the whole hand that it suggests."""

    centre: Float[np.ndarray, "2"]
    side_px: float
    score: float
    region: Region


def find_palms(networks: Mapping[str, Network], bgr: Picture, windows: Sequence[Window]) -> list[Palm]:
    """The palms in all the windows, likeliest first. Windows that overlap may give a palm twice."""
    palms = []
    for name, size_px in SIZES_PX.items():
        if own := [window for window in windows if window.network == name]:
            crops = [each.recolour(each.region.crop(bgr, size_px, cv2.BORDER_CONSTANT)) for each in own]
            for window, boxes, logits in zip(own, *networks[name](np.stack(crops)), strict=True):
                palms += _decode(window.region, size_px, boxes, logits[:, 0])
    return sorted(palms, key=lambda palm: -palm.score)


def _decode(
    window: Region,
    size_px: int,
    boxes: Float[np.ndarray, "anchors 18"],
    logits: Float[np.ndarray, " anchors"],
) -> list[Palm]:
    """Each row is a centre, a size and seven points, about its anchor. Rows that overlap are averaged."""
    rows = np.flatnonzero(logits > _MIN_LOGIT)
    if not len(rows):
        return []
    scores = 1 / (1 + np.exp(-logits[rows]))
    offsets = boxes[rows].reshape(-1, 9, 2) / size_px
    sides_px = offsets[:, 1].max(axis=1) * window.side_px
    points = window.to_frame(offsets[:, [0, 2, 4]] + _anchors(size_px)[rows, None])
    palms = []
    left = sides_px > 0
    while left.any():
        best = np.argmax(scores * left)
        same = left & (_square_iou(points[:, 0], sides_px, best) > _SAME_PALM_IOU)
        shares = scores[same] / scores[same].sum()
        palms.append(_palm(np.tensordot(shares, points[same], 1), shares @ sides_px[same], scores[best]))
        left &= ~same
    return palms


def _square_iou(
    centres: Float[np.ndarray, "n 2"], sides: Float[np.ndarray, " n"], row: np.intp
) -> Float[np.ndarray, " n"]:
    low, high = centres - sides[:, None] / 2, centres + sides[:, None] / 2
    shared = (np.minimum(high, high[row]) - np.maximum(low, low[row])).clip(min=0).prod(axis=1)
    return shared / (sides**2 + sides[row] ** 2 - shared)


def _palm(points: Float[np.ndarray, "3 2"], side_px: float, score: float) -> Palm:
    centre, wrist, knuckle = points
    angle = upright_angle(wrist, knuckle)
    x, y = centre + side_px / 2 * np.array([np.sin(angle), -np.cos(angle)])
    return Palm(centre, float(side_px), float(score), Region(x, y, side_px * _HAND_PER_PALM, angle))
