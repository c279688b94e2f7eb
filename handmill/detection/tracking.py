"""Follow the hands of any detector from frame to frame."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from handmill.detection.protocol import Detector, Hand
from handmill.detection.scenes import is_cut
from handmill.media.frame import Frame

_MAX_PAUSE_S = 1.5
# Costs are in hand sizes.
_MAX_COST = 3.0
_SIDE_SLIP_COST = 1.0
_MAX_SIDE_SLIP_MOVE = 0.2


@dataclass(frozen=True)
class TrackedHand:
    track_id: int
    hand: Hand


@dataclass(frozen=True, eq=False)
class _Track:
    """`streak` counts the latest frames in a row whose hand had the track's side."""

    track_id: int
    hand: Hand
    is_left: bool
    streak: int
    step_px: Float[np.ndarray, "2"]

    def extended(self, hand: Hand) -> "_Track":
        streak = self.streak + 1 if hand.is_left == self.is_left else 0
        return _Track(self.track_id, hand, self.is_left, streak, _centre(hand) - _centre(self.hand))


def track_hands(
    detector: Detector, video_path: Path, frames: Iterable[Frame]
) -> Iterator[tuple[Frame, list[TrackedHand]]]:
    """Yield every frame with its hands. Ids count from 0; a cut or a missed frame ends a track."""
    ids = itertools.count()
    tracks: list[_Track] = []
    before, before_s = None, 0.0
    for frame, hands in detector.detect(video_path, frames):
        now = frame.thumbnail if hands else None
        if before is None or now is None or frame.timestamp - before_s > _MAX_PAUSE_S or is_cut(before, now):
            tracks = []
        matches = _match(tracks, hands)
        tracks = [
            matches[row].extended(hand)
            if row in matches
            else _Track(next(ids), hand, hand.is_left, 1, np.zeros(2))
            for row, hand in enumerate(hands)
        ]
        before, before_s = now, frame.timestamp
        yield frame, [TrackedHand(track.track_id, track.hand) for track in tracks]


def _match(tracks: Sequence[_Track], hands: Sequence[Hand]) -> dict[int, _Track]:
    """The track that each hand continues, by its row, at the least cost over all."""
    costs = np.array([[min(_cost(track, hand), _MAX_COST) for track in tracks] for hand in hands])
    rows, columns = linear_sum_assignment(costs.reshape(len(hands), len(tracks)))
    return {
        row: tracks[column]
        for row, column in zip(rows, columns, strict=True)
        if costs[row, column] < _MAX_COST
    }


def _cost(track: _Track, hand: Hand) -> float:
    """How unlike the track the hand is in place, pose and size."""
    shared = (track.hand.confidence > 0) & (hand.confidence > 0)
    if not shared.any():
        return math.inf
    before, after = track.hand.keypoints[shared], hand.keypoints[shared]
    sizes_px = [max(np.ptp(points, axis=0).max(), 1.0) for points in (before, after)]
    moves = (after - before) / max(sizes_px)
    shift, expected = moves.mean(axis=0), track.step_px / max(sizes_px)
    # Hands that cross keep their speed, while a hand that is sampled seldom may have stopped.
    place = 0.7 * math.dist(shift, expected) + 0.3 * math.hypot(*shift)
    cost = place + np.linalg.norm(moves - shift, axis=1).mean() + 2 * abs(math.log(sizes_px[0] / sizes_px[1]))
    if hand.is_left == track.is_left:
        return cost
    # A detector may mistake the side for one frame, which a vote then mends. Anything more is another hand.
    is_slip = track.streak >= 2 and np.linalg.norm(moves, axis=1).mean() < _MAX_SIDE_SLIP_MOVE
    return cost + _SIDE_SLIP_COST if is_slip else math.inf


def _centre(hand: Hand) -> Float[np.ndarray, "2"]:
    return hand.keypoints[hand.confidence > 0].mean(axis=0)
