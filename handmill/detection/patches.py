"""What a hand looked like: enough to tell, without a network, that it has not moved or where it went."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import UInt8

from handmill.detection.regions import Region

_SIZE_PX = 64
_HAND = slice(12, 52)
_REACH = 2.25
_MIN_MATCH = 0.5
_MIN_MATCH_PER_SIDE = 0.4
"""A match further away is likelier to be chance, so it must be better."""
_STILL_CONTRAST_SHARE = 0.35
_STILL_PIXEL_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Patch:
    region: Region
    grey: UInt8[np.ndarray, "64 64"]

    @classmethod
    def of(cls, bgr: UInt8[np.ndarray, "height width 3"], region: Region) -> "Patch":
        return cls(region, _grey_crop(bgr, region, _SIZE_PX))

    def is_unchanged_in(self, bgr: UInt8[np.ndarray, "height width 3"]) -> bool:
        """Whether next to no pixel of the hand changed by more than a fraction of its contrast."""
        before, after = self.grey[_HAND, _HAND], _grey_crop(bgr, self.region, _SIZE_PX)[_HAND, _HAND]
        changed = cv2.absdiff(before, after) > _STILL_CONTRAST_SHARE * cv2.meanStdDev(before)[1].item()
        return bool(np.count_nonzero(changed) < _STILL_PIXEL_SHARE * changed.size)

    def locate_in(self, bgr: UInt8[np.ndarray, "height width 3"]) -> Region | None:
        """The region moved to where the hand's likeness is now, if it is anywhere near."""
        window = replace(self.region, side_px=self.region.side_px * _REACH)
        template = _halved(self.grey[_HAND, _HAND])
        scene = _halved(_grey_crop(bgr, window, round(_SIZE_PX * _REACH)))
        matches = cv2.matchTemplate(scene, template, cv2.TM_CCOEFF_NORMED)
        offsets = (np.arange(len(matches)) + len(template) / 2) / len(scene)
        sides_away = np.hypot(offsets - 0.5, offsets[:, None] - 0.5) * _REACH
        _, match, _, (column, row) = cv2.minMaxLoc(matches - _MIN_MATCH_PER_SIDE * sides_away)
        x, y = window.to_frame(offsets[[column, row]])
        return replace(self.region, x=x, y=y) if match > _MIN_MATCH else None


def _grey_crop(bgr: np.ndarray, region: Region, size_px: int) -> np.ndarray:
    return cv2.cvtColor(region.crop(bgr, size_px, cv2.BORDER_REPLICATE), cv2.COLOR_BGR2GRAY)


def _halved(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
