"""Where to look for new hands: windows at up to three scales, each visited only after it has changed."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from handmill.detection.builtin.colours import (
    Recolour,
    brightened,
    is_grey,
    skin_hued,
    skin_tinted,
    skin_tinted_smooth,
    unchanged,
)
from handmill.detection.builtin.palms import SIZES_PX, SMALL_PALM, Window
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.weights import PALM
from handmill.detection.scenes import Thumbnail, changed, is_cut
from handmill.media.frame import THUMBNAIL_PX, Frame

# The palm network needs a hand of about a tenth of its window.
_WINDOW_SHARES = (1.0, 0.5625, 0.34)
_FINEST_PARENT_PX = 400
"""A tile this small already shows every hand that is large enough to label."""
_STEP_SHARE = 0.7
_SCALE_TURNS = (1, 0, 1, 2, 1)
_BODIES, _BODY_PAUSE_S = -1, 4.9


class View(NamedTuple):
    """How a window is shown to the palm network, which misses other hands in each view."""

    angle: float
    mirrored: bool
    recolour: Recolour


PLAIN, TURNED = View(0, False, unchanged), View(math.pi, True, brightened)
GLOVED, TINTED = View(math.pi / 2, False, skin_hued), View(0, True, skin_tinted)
_VIEW_TURNS = (PLAIN, TURNED, PLAIN, GLOVED, TURNED, PLAIN, TINTED)
_MIN_CHANGE_SHARE = 0.004
_PAUSES_S = (0.35, 0.45, 0.65, 0.85)
"""The wait before the next search, by the number of searches since a hand came or went."""
_LOST_WINDOW_PER_REGION = {PALM: 4.0, SMALL_PALM: 3.0}
_SMALL_SHARE = SIZES_PX[SMALL_PALM] / SIZES_PX[PALM]
# A small window serves if the middle of it, by the first share, holds the second share of a tile's change.
_MIDDLE_SHARE, _HELD_CHANGE_SHARE = 0.8, 0.9
_SWEEP_S = 0.5
"""Cuts that follow each other more closely are the camera's own motion."""
_STEP_BACK = 1.7


def window_scales(width: int, height: int) -> list[list[Region]]:
    """The whole frame, then ever finer grids of overlapping tiles."""
    scales: list[list[Region]] = []
    for share in _WINDOW_SHARES:
        side_px = share * max(width, height)
        centres = itertools.product(_centres(width, side_px), _centres(height, side_px))
        scales.append([Region(x, y, side_px) for x, y in centres])
        if share < 1 and side_px <= _FINEST_PARENT_PX:
            break
    return scales


def _centres(length_px: int, side_px: float) -> list[float]:
    slack_px = max(length_px - side_px, 0)
    count = math.ceil(slack_px / (_STEP_SHARE * side_px) - 0.05) + 1
    offsets = np.linspace(-slack_px / 2, slack_px / 2, count) if count > 1 else np.zeros(1)
    return list((length_px - 1) / 2 + offsets)


class SearchSchedule:
    """Remembers which parts of the picture have changed since each kind of search last saw them."""

    def __init__(self, first: Frame, *, thorough: bool = False) -> None:
        """A `thorough` one has no small windows: in a sequence, each hand that is missed leaves a gap."""
        self._thorough, self._lost_network = thorough, PALM if thorough else SMALL_PALM
        height, width = first.bgr.shape[:2]
        self._tiles = window_scales(width, height)
        self.scales, self.whole = len(self._tiles), self._tiles[0][0]
        self._cells_per_px = THUMBNAIL_PX / max(width, height)
        self._last = first.thumbnail
        self._settled = self._last.copy()
        # A hand that the first frame's search missed may never move, so all but the finest tiles get a retry.
        self._unseen = np.zeros((self.scales + 1, *self._last.shape[:2]), np.float32)
        self._unseen[[0, 1, _BODIES]] = 2 * _MIN_CHANGE_SHARE
        self._turns = itertools.cycle(min(turn, self.scales - 1) for turn in _SCALE_TURNS)
        self._views = itertools.cycle(_VIEW_TURNS)
        self._searched_s = self._bodies_s = first.timestamp
        self._cut_s, self._idle_searches = -math.inf, 0

    def windows(self, scale: int, view: View = PLAIN) -> list[Window]:
        return self._viewed(self._tiles[scale], view)

    def wider(self) -> list[Window]:
        """The palm network also misses a hand that fills its window."""
        return self._viewed([replace(self.whole, side_px=self.whole.side_px * _STEP_BACK)], PLAIN)

    def is_inside(self, hand: Region) -> bool:
        """Whether a hand is too far from the frame's edges to have just left or come."""
        return bool((np.abs(hand.centre - self.whole.centre) < self.whole.centre - hand.side_px / 3).all())

    def around(self, lost: Iterable[Region], network: str = PALM) -> list[Window]:
        """A window about each lost hand, unless the middle of another already holds it."""
        regions: list[Region] = []
        for hand in lost:
            if all(np.abs(hand.centre - region.centre).max() > region.side_px / 4 for region in regions):
                side_px = min(hand.side_px * _LOST_WINDOW_PER_REGION[network], self.whole.side_px)
                regions.append(Region(hand.x, hand.y, side_px))
        return self._viewed(regions, PLAIN, network)

    def next_windows(self, frame: Frame, known: Sequence[Region], lost: Sequence[Region]) -> list[Window]:
        """Take in a key frame with the regions of its hands and of lost ones, and say where to search."""
        before, self._last = self._last, frame.thumbnail
        self._notice_change(known)
        if self._starts_shot(before, frame):
            self.hurry()
            self._unseen[0] = 0
            small = (hand for hand in lost if hand.side_px < self.whole.side_px / 6)
            return self.windows(0) + self.around(small, self._lost_network)
        if lost:
            self.hurry()
            return self.around(lost, self._lost_network)
        if frame.timestamp - self._searched_s < _PAUSES_S[min(self._idle_searches, len(_PAUSES_S) - 1)]:
            return []
        self._searched_s = frame.timestamp
        self._idle_searches += 1
        return self._most_changed()

    def wants_bodies(self, frame: Frame) -> bool:
        """Whether it is time to search for bodies again."""
        unseen = self._unseen[_BODIES]
        if frame.timestamp - self._bodies_s < _BODY_PAUSE_S or unseen.mean() < _MIN_CHANGE_SHARE:
            return False
        unseen[:], self._bodies_s = 0, frame.timestamp
        return True

    def hurry(self) -> None:
        """Something is going on, so search often again."""
        self._idle_searches = 0

    def _starts_shot(self, before: Thumbnail, frame: Frame) -> bool:
        if not is_cut(before, frame.thumbnail):
            return False
        since_s, self._cut_s = frame.timestamp - self._cut_s, frame.timestamp
        return since_s > _SWEEP_S

    def _notice_change(self, known: Iterable[Region]) -> None:
        moved = changed(self._settled, self._last)
        # Each cell is compared with its last change, so that slow drift adds up.
        np.copyto(self._settled, self._last, where=moved[..., None])
        for region in known:
            moved[self._cells(region)] = False
        self._unseen += moved

    def _most_changed(self) -> list[Window]:
        """The best window at the scale whose turn it is; none if the picture stood still."""
        for scale in itertools.islice(self._turns, len(_SCALE_TURNS)):
            unseen = self._unseen[scale]
            best = max(self._tiles[scale], key=lambda tile: unseen[self._cells(tile)].sum())
            if unseen[self._cells(best)].mean() > _MIN_CHANGE_SHARE:
                small = None if self._thorough else self._small_window(best, unseen)
                unseen[self._cells(small or best)] = 0
                return self._viewed([small or best], next(self._views), SMALL_PALM if small else PALM)
        return []

    def _small_window(self, tile: Region, unseen: Float[np.ndarray, "rows columns"]) -> Region | None:
        """One that shows nearly all that has changed in the tile, and as large."""
        rows, columns = self._cells(tile)
        moments = cv2.moments(unseen[rows, columns])
        x = (columns.start + 0.5 + moments["m10"] / moments["m00"]) / self._cells_per_px
        y = (rows.start + 0.5 + moments["m01"] / moments["m00"]) / self._cells_per_px
        side_px = _SMALL_SHARE * tile.side_px
        held = unseen[self._cells(Region(x, y, _MIDDLE_SHARE * side_px))].sum()
        return Region(x, y, side_px) if held >= _HELD_CHANGE_SHARE * moments["m00"] else None

    def _viewed(self, regions: Sequence[Region], view: View, network: str = PALM) -> list[Window]:
        angle, mirrored, recolour = view
        recolours = (skin_tinted, skin_tinted_smooth) if regions and is_grey(self._last) else (recolour,)
        turned = [replace(region, angle=angle, mirrored=mirrored) for region in regions]
        return [Window(region, each, network) for region, each in itertools.product(turned, recolours)]

    def _cells(self, region: Region) -> tuple[slice, ...]:
        half, scale = region.side_px / 2, self._cells_per_px
        return tuple(
            slice(max(math.floor((middle - half) * scale), 0), max(math.ceil((middle + half) * scale), 0))
            for middle in (region.y, region.x)
        )
