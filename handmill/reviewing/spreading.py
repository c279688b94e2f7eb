"""Where the joints that a person placed in one frame lie in the frames around it.

A joint is followed from crop to crop by its appearance. Where that fails, it is still moved if the fit has
it in the same wrong place as in the frame before. It spreads no further where both fail, or
where the fit has it right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from handmill.hand.affine import Affine, inverse, moved
from handmill.stages import crops
from handmill.storage.reviews import Pins

# In crop pixels, where a hand is about 128 across.
_PATCH_PX = 17
_ROUND_TRIP_PX = 1.5
_LEAST_LIKENESS = 0.85
# As shares of the correction: a fitted joint this near the wrong place repeats the mistake, and one this
# near the right place is trusted over the flow.
_SAME_MISTAKE = 0.5
_MENDED = 0.5

Point = Float[np.ndarray, "2"]
Grey = UInt8[np.ndarray, "side side"]


@dataclass(frozen=True, eq=False)
class View:
    """One frame of a track. `joints` are the uncorrected fit's, in frame pixels."""

    jpeg: bytes | None
    crop: Affine
    joints: Float[np.ndarray, "21 2"]

    @cached_property
    def grey(self) -> Grey:
        return cv2.cvtColor(crops.decode(self.jpeg or b""), cv2.COLOR_BGR2GRAY)

    def to_crop(self, points: np.ndarray) -> np.ndarray:
        return moved(points, self.crop).astype(np.float32)

    def to_frame(self, point: Point) -> tuple[float, float]:
        [(x, y)] = moved(point[None], inverse(self.crop.astype(float)))
        return float(x), float(y)


def spread(pins: Pins, views: Sequence[View]) -> Iterator[Pins]:
    """The pins of the first view in each of the following ones, for as long as any can be followed."""
    for before, after in pairwise(views):
        if not (pins := _step(pins, before, after)):
            return
        yield pins


def _step(pins: Pins, before: View, after: View) -> Pins:
    old, new = before.to_crop(before.joints), after.to_crop(after.joints)
    if not (pins and before.jpeg and after.jpeg and np.isfinite([old, new]).all()):
        return {}
    motion = cv2.estimateAffinePartial2D(old, new, method=cv2.LMEDS)[0]
    if motion is None:
        return {}
    aligned = cv2.warpAffine(before.grey, motion, after.grey.shape[::-1])
    followed = {}
    for joint, pin in pins.items():
        right, wrong = moved(np.vstack([before.to_crop(np.array([pin])), old[joint]]), motion)
        mistake, found = np.linalg.norm(right - wrong), _follow(right, aligned, after.grey)
        if found is None and np.linalg.norm(new[joint] - wrong) < _SAME_MISTAKE * mistake:
            found = new[joint] + right - wrong
        if found is not None and np.linalg.norm(new[joint] - found) > _MENDED * mistake:
            followed[joint] = after.to_frame(found)
    return followed


def _follow(point: Point, before: Grey, after: Grey) -> Point | None:
    """By Lucas-Kanade flow, if the way back ends at the start and the two patches look alike."""
    window = (_PATCH_PX, _PATCH_PX)
    start = point.astype(np.float32)[None]
    end, found, _ = cv2.calcOpticalFlowPyrLK(before, after, start, start.copy(), winSize=window, maxLevel=2)
    back, returned, _ = cv2.calcOpticalFlowPyrLK(after, before, end, end.copy(), winSize=window, maxLevel=2)
    if not (found.all() and returned.all() and np.linalg.norm(back - start) < _ROUND_TRIP_PX):
        return None
    patch = cv2.getRectSubPix(before, window, start[0].tolist())
    match = cv2.getRectSubPix(after, window, end[0].tolist())
    return end[0] if cv2.matchTemplate(patch, match, cv2.TM_CCOEFF_NORMED)[0, 0] > _LEAST_LIKENESS else None
