"""Where to look for new hands: windows at up to three scales, each visited only after it has changed."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from handmill.detection.builtin.regions import Region
from handmill.detection.scenes import changed, is_cut
from handmill.media.frame import THUMBNAIL_PX, Frame

# The palm network needs a hand of about a tenth of its window.
_WINDOW_SHARES = (1.0, 0.5625, 0.34)
_FINEST_PARENT_PX = 400
"""A window this small already shows every hand that is large enough to label."""
_STEP_SHARE = 0.7
_SCALE_TURNS = (1, 1, 2, 1, 0)
_MIN_CHANGE_SHARE = 0.004
_PAUSES_S = (0.35, 0.55, 0.75, 0.95)
"""The wait before the next search, by the number of searches since a hand came or went."""
_LOST_WINDOW_PER_REGION = 4.0


def window_scales(width: int, height: int) -> list[list[Region]]:
    """The whole frame, then ever finer grids of overlapping tiles."""
    scales: list[list[Region]] = []
    for share in _WINDOW_SHARES:
        side_px = share * max(width, height)
        centres = itertools.product(_centres(width, side_px), _centres(height, side_px))
        scales.append([Region(x, y, side_px) for x, y in centres])
        if side_px <= _FINEST_PARENT_PX:
            break
    return scales


def _centres(length_px: int, side_px: float) -> list[float]:
    slack_px = max(length_px - side_px, 0)
    count = math.ceil(slack_px / (_STEP_SHARE * side_px) - 0.05) + 1
    offsets = np.linspace(-slack_px / 2, slack_px / 2, count) if count > 1 else np.zeros(1)
    return list((length_px - 1) / 2 + offsets)


class SearchSchedule:
    """Remembers which parts of the picture have changed since each scale last saw them."""

    def __init__(self, first: Frame) -> None:
        height, width = first.bgr.shape[:2]
        self.scales = window_scales(width, height)
        self._cells_per_px = THUMBNAIL_PX / max(width, height)
        self._last = first.thumbnail
        self._settled = self._last.copy()
        self._unseen = np.zeros((len(self.scales), *self._last.shape[:2]), np.float32)
        self._turns = itertools.cycle(min(scale, len(self.scales) - 1) for scale in _SCALE_TURNS)
        self._searched_s = first.timestamp
        self._idle_searches = 0

    def windows(self, frame: Frame, known: Iterable[Region], lost: Sequence[Region]) -> list[Region]:
        """Take in the next frame with the regions of its hands and of lost ones, and say where to search."""
        before, self._last = self._last, frame.thumbnail
        self._notice_change(known)
        if is_cut(before, self._last):
            self.hurry()
            self._unseen[0] = 0
            return self.scales[0]
        if lost:
            self.hurry()
            return self._around(lost)
        if frame.timestamp - self._searched_s < _PAUSES_S[min(self._idle_searches, len(_PAUSES_S) - 1)]:
            return []
        self._searched_s = frame.timestamp
        self._idle_searches += 1
        return self._most_changed()

    def hurry(self) -> None:
        """Something is going on, so search often again."""
        self._idle_searches = 0

    def _notice_change(self, known: Iterable[Region]) -> None:
        moved = changed(self._settled, self._last)
        # Each cell is compared with its last change, so that slow drift adds up.
        np.copyto(self._settled, self._last, where=moved[..., None])
        for region in known:
            moved[self._cells(region)] = False
        self._unseen += moved

    def _around(self, lost: Iterable[Region]) -> list[Region]:
        """A window about each lost hand, unless the middle of another already holds it."""
        windows: list[Region] = []
        for region in lost:
            if all(np.abs(region.centre - window.centre).max() > window.side_px / 4 for window in windows):
                side_px = min(region.side_px * _LOST_WINDOW_PER_REGION, self.scales[0][0].side_px)
                windows.append(Region(region.x, region.y, side_px))
        return windows

    def _most_changed(self) -> list[Region]:
        """The best window at the scale whose turn it is; none if the picture stood still."""
        for scale in itertools.islice(self._turns, len(_SCALE_TURNS)):
            unseen = self._unseen[scale]
            best = max(self.scales[scale], key=lambda window: unseen[self._cells(window)].sum())
            cells = unseen[self._cells(best)]
            if cells.mean() > _MIN_CHANGE_SHARE:
                cells[:] = 0
                return [best]
        return []

    def _cells(self, region: Region) -> tuple[slice, ...]:
        half, scale = region.side_px / 2, self._cells_per_px
        return tuple(
            slice(max(math.floor((middle - half) * scale), 0), max(math.ceil((middle + half) * scale), 0))
            for middle in (region.y, region.x)
        )
