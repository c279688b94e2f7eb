"""One picture of a source."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import UInt8

from handmill.hand.arrays import Picture

THUMBNAIL_PX = 96


@dataclass(frozen=True)
class Frame:
    """A frame as a player shows it: rotated, with square pixels, in standard dynamic range.

    `index` is zero-based in display order and `timestamp` is in seconds from the first frame.
    A photo is frame 0 at time 0.
    """

    index: int
    timestamp: float
    bgr: Picture

    @cached_property
    def thumbnail(self) -> UInt8[np.ndarray, "rows columns 3"]:
        """The frame at `THUMBNAIL_PX` on its long side. The cost does not grow with the frame."""
        height, width = self.bgr.shape[:2]
        columns, rows = (max(1, round(side * THUMBNAIL_PX / max(height, width))) for side in (width, height))
        samples = cv2.resize(self.bgr, (2 * columns, 2 * rows), interpolation=cv2.INTER_LINEAR)
        return cv2.resize(samples, (columns, rows), interpolation=cv2.INTER_AREA)
