"""Where to look for new hands: windows at up to three scales, each visited only after it has changed."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from handmill.detection.regions import Region
from handmill.detection.scenes import THUMBNAIL_PX, Thumbnail, changed

# The palm network needs a hand of about a tenth of its window.
_WINDOW_SHARES = (1.0, 0.5625, 0.34)
_FINEST_PARENT_PX = 400
"""A window this small already shows every hand that is large enough to label."""
_STEP_SHARE = 0.7
_SCALE_TURNS = (1, 2, 1, 0)
_MIN_CHANGE_SHARE = 0.004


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


class Search:
    """Remembers, for one shot, which parts of the picture have changed since each scale last saw them."""

    def __init__(self, width: int, height: int, first: Thumbnail) -> None:
        self.scales = window_scales(width, height)
        self._cells_per_px = THUMBNAIL_PX / max(width, height)
        self._settled = first.copy()
        self._unseen = np.ones((len(self.scales), *first.shape[:2]), np.float32)
        self._turns = itertools.cycle(min(scale, len(self.scales) - 1) for scale in _SCALE_TURNS)

    def notice(self, thumbnail: Thumbnail, hands: Iterable[Region]) -> None:
        """Take in a frame. Change where the known hands are is no sign of a new one."""
        moved = changed(self._settled, thumbnail)
        # Each cell is compared with its last change, so that slow drift adds up.
        np.copyto(self._settled, thumbnail, where=moved[..., None])
        for region in hands:
            moved[self._cells(region)] = False
        self._unseen += moved

    def take_scale(self, scale: int) -> list[Region]:
        """Every window of one scale, if the frame has that scale."""
        self._unseen[scale : scale + 1] = 0
        return self.scales[scale] if scale < len(self.scales) else []

    def take_next(self) -> list[Region]:
        """The window with most change at the scale whose turn it is; none if the picture stood still."""
        for scale in itertools.islice(self._turns, len(_SCALE_TURNS)):
            unseen = self._unseen[scale]
            best = max(self.scales[scale], key=lambda window: unseen[self._cells(window)].sum())
            cells = unseen[self._cells(best)]
            if cells.mean() > _MIN_CHANGE_SHARE:
                cells[:] = 0
                return [best]
        return []

    def _cells(self, region: Region) -> tuple[slice, ...]:
        edges = (region.centre[::-1, None] + [-region.side_px / 2, region.side_px / 2]) * self._cells_per_px
        return tuple(slice(max(math.floor(low), 0), max(math.ceil(high), 0)) for low, high in edges)
