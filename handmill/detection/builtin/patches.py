"""What a hand looked like: enough to tell, without a network, that it has not moved or where it went."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import UInt8

from handmill.detection.builtin.regions import Region
from handmill.hand.arrays import Picture

_SIZE_PX = 64
_HAND = slice(12, 52)
_WINDOW_PX = 144
# Where in the window the hand may be, from 0 to 1. A match further away is likelier to be chance.
_PLACES = np.arange(20, _WINDOW_PX - 19, 2) / _WINDOW_PX
_DOUBT = 0.9 * np.hypot(_PLACES - 0.5, _PLACES[:, None] - 0.5)
_STILL_CONTRAST_SHARE = 0.35
_STILL_PIXEL_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Patch:
    """`carried` counts the frames through which the hand has gone unmeasured since the patch was cut."""

    region: Region
    grey: UInt8[np.ndarray, "64 64"]
    carried: int = 0

    @classmethod
    def of(cls, bgr: Picture, region: Region) -> "Patch":
        return cls(region, _grey_crop(bgr, region, _SIZE_PX))

    def is_unchanged_in(self, bgr: Picture) -> bool:
        """Whether next to no pixel of the hand changed by more than a fraction of its contrast."""
        before, after = self.grey[_HAND, _HAND], _grey_crop(bgr, self.region, _SIZE_PX)[_HAND, _HAND]
        changed = cv2.absdiff(before, after) > _STILL_CONTRAST_SHARE * cv2.meanStdDev(before)[1].item()
        return bool(np.count_nonzero(changed) < _STILL_PIXEL_SHARE * changed.size)

    def locate_in(self, bgr: Picture) -> tuple[Region, float]:
        """The region moved to the hand's best likeness nearby, and how good that match is, up to 1."""
        window = replace(self.region, side_px=self.region.side_px * _WINDOW_PX / _SIZE_PX)
        template = _halved(self.grey[_HAND, _HAND])
        scene = _halved(_grey_crop(bgr, window, _WINDOW_PX))
        matches = cv2.matchTemplate(scene, template, cv2.TM_CCOEFF_NORMED)
        _, match, _, (column, row) = cv2.minMaxLoc(matches - _DOUBT)
        x, y = window.to_frame(_PLACES[[column, row]])
        return replace(self.region, x=x, y=y), match


def _grey_crop(bgr: np.ndarray, region: Region, size_px: int) -> np.ndarray:
    return cv2.cvtColor(region.crop(bgr, size_px, cv2.BORDER_REPLICATE), cv2.COLOR_BGR2GRAY)


def _halved(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
