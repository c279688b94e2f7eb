"""How each labelled frame compares with the frames that a copy of its video has around that time."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from handmill.hand.affine import Affine
from handmill.media.frame import Frame
from handmill.sharing.fingerprint import Grid, fingerprint, hand_mask, with_fingerprints
from handmill.sharing.footage import Footage, resized
from handmill.sharing.shards import Samples, by_frame
from handmill.stages import crops
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import to_numpy

# Changing the frame rate can delay a picture by two frames, and judging a frame takes its neighbours.
_REACH_FRAMES = 3.2
_FINEST_CROP_PX = 0.5


@dataclass(frozen=True)
class Comparison:
    """One frame of the copy against one labelled frame, by the hand that agrees least.

    `distance` between fingerprints is near 0 for one picture and near 1.4 for unrelated ones, and `step` is
    that from the frame before. `mismatch_px` is the movement that would cause such a distance, `shift_px` the
    part of it in which the hand moved as a whole, and `step_px` the same as `mismatch_px` for `step`.
    """

    index: int
    delay_s: float
    distance: float
    mismatch_px: float
    shift_px: float
    step: float
    step_px: float


@dataclass
class _Hand:
    crop: Affine
    mask: Grid
    published: np.ndarray
    crop_px_a_px: float
    previous: np.ndarray | None = None

    def measure(self, frame: Frame) -> tuple[float, ...]:
        seen = fingerprint(crops.cut(frame.bgr, self.crop), self.mask)
        slopes, gap = seen.slopes * self.crop_px_a_px, seen.values - self.published
        per_px = float(np.linalg.norm(slopes)) / math.sqrt(2) + 1e-6
        distance = float(np.linalg.norm(gap))
        step = 0 if self.previous is None else float(np.linalg.norm(seen.values - self.previous))
        shift_px = float(np.linalg.norm(np.linalg.lstsq(slopes.T, gap)[0]))
        self.previous = seen.values
        return distance, distance / per_px, shift_px, step, step / per_px


@dataclass
class _FrameToFind:
    index: int
    timestamp: float
    window: range
    hands: list[_Hand]
    comparisons: list[Comparison] = field(default_factory=list)

    def compare_with(self, frame: Frame) -> None:
        worst = np.max([hand.measure(frame) for hand in self.hands], axis=0)
        self.comparisons.append(Comparison(frame.index, frame.timestamp - self.timestamp, *worst.tolist()))


def compare(samples: Samples, footage: Footage) -> dict[int, list[Comparison]]:
    """By labelled frame, the comparisons at consecutive frames of the copy. The copy is decoded once."""
    source = samples.source
    wanted = {
        index
        for table in samples.tables()
        for labelled in zip(table["frame_index"].to_pylist(), table["timestamp"].to_pylist(), strict=True)
        for index in _window(source, footage, *labelled)
    }
    tables = (resized(with_fingerprints(table), footage.width, footage.height) for table in samples.tables())
    to_find = (_frame_to_find(source, footage, *frame) for frame in by_frame(tables))
    comparisons, active, waiting = {}, deque[_FrameToFind](), next(to_find, None)
    for frame in footage.frames(sorted(wanted)):
        while waiting and waiting.window.start <= frame.index:
            active.append(waiting)
            comparisons[waiting.index], waiting = waiting.comparisons, next(to_find, None)
        while active[0].window.stop <= frame.index:
            active.popleft()
        for labelled_frame in active:
            labelled_frame.compare_with(frame)
    return comparisons


def compare_in_place(source: SourceRecord, footage: Footage, frame: Frame, hands: pa.Table) -> Comparison:
    """The comparison at the very frame that the hands were labelled in."""
    wanted = _frame_to_find(source, footage, frame.index, with_fingerprints(hands))
    wanted.compare_with(frame)
    return wanted.comparisons[0]


def _window(source: SourceRecord, footage: Footage, index: int, timestamp: float) -> range:
    """The frames among which a labelled one may be. The frame on screen at that time is always one."""
    if len(footage.timestamps) == 1:
        return range(1)
    reach_s = _REACH_FRAMES / min(source.fps or footage.fps, footage.fps)
    start, stop = np.searchsorted(footage.timestamps, [timestamp - reach_s, timestamp + reach_s], "right")
    return range(max(start - 1, 0), stop)


def _frame_to_find(source: SourceRecord, footage: Footage, index: int, hands: pa.Table) -> _FrameToFind:
    """Pixels are those of the original or of the copy, whichever are larger."""
    timestamp, zoom = hands["timestamp"][0].as_py(), max(footage.width / source.width, 1)
    columns = zip(*(to_numpy(hands, name) for name in ("crop", "joints_2d", "fingerprint")), strict=True)
    sought = [
        _Hand(crop, hand_mask(joints, crop), published, max(crop[0, 0] * zoom, _FINEST_CROP_PX))
        for crop, joints, published in columns
    ]
    return _FrameToFind(index, timestamp, _window(source, footage, index, timestamp), sought)
