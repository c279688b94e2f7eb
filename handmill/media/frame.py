"""One picture of a source."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import UInt8


@dataclass(frozen=True)
class Frame:
    """A frame as a player shows it: rotated, with square pixels, in standard dynamic range.

    `index` is zero-based in display order and `timestamp` is in seconds from the first frame.
    A photo is frame 0 at time 0.
    """

    index: int
    timestamp: float
    bgr: UInt8[np.ndarray, "height width 3"]
