"""Which rows belong together in time, and how they are dealt into batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from handmill.fitting.hands import Hands

_SHORTEST_STEP_S, _LONGEST_STEP_S = 1e-4, 0.6
_GAP_STEPS = 2.5  # a step this many times the track's usual one is a gap
_PIECE = 256  # a longer run is fitted in pieces, each with a margin of its neighbours that is thrown away
_MARGIN = 24
_SHAPE_FRAMES = 32

Rows = Int[np.ndarray, " rows"]


@dataclass(frozen=True)
class Chunk:
    """`step_s` is the time since the row before, and infinite where nothing leads from that row to this."""

    rows: Rows
    step_s: Float[np.ndarray, " rows"]
    kept: Bool[np.ndarray, " rows"]


@dataclass(frozen=True)
class Tracks:
    """The rows to fit, by track and time. `starts` index them: a row without a track is a track of one."""

    rows: Rows
    starts: Int[np.ndarray, " tracks"]
    lengths: Int[np.ndarray, " tracks"]
    step_s: Float[np.ndarray, " rows"]

    def voted_sides(self, hands: Hands) -> Bool[np.ndarray, " hands"]:
        """Each track's majority, in which a doubtful row counts for less. Its first row breaks a tie."""
        sureness = np.nan_to_num(np.abs(2.0 * hands.left_probability[self.rows] - 1), nan=1).clip(0.01, 1)
        sides, votes = hands.is_left.copy(), np.where(hands.is_left[self.rows], sureness, -sureness)
        votes[self.starts] *= 1.001
        sides[self.rows] = np.repeat(np.add.reduceat(votes, self.starts) > 0, self.lengths)
        return sides

    def shape_samples(self, size: int) -> Iterator[tuple[Int[np.ndarray, " tracks"], Rows, np.ndarray]]:
        """Batches of the longer tracks: which they are, evenly spread rows of theirs, and how many each."""
        longer = np.flatnonzero(self.lengths > 1)
        counts = np.minimum(self.lengths[longer], _SHAPE_FRAMES)
        for chosen in _packed(counts, size):
            tracks, count = longer[chosen], counts[chosen]
            spread = (_ranges(0 * count, count) + 0.5) * np.repeat(self.lengths[tracks] / count, count)
            yield tracks, self.rows[np.repeat(self.starts[tracks], count) + spread.astype(int)], count

    def chunks(self, size: int) -> Iterator[Chunk]:
        """Where a run is cut depends on that run alone, so other rows cannot change its result."""
        run_starts = np.flatnonzero(np.isinf(self.step_s))
        run_ends = np.append(run_starts[1:], len(self.rows))
        pieces = -((run_starts - run_ends) // _PIECE)
        lowest, highest = np.repeat(run_starts, pieces), np.repeat(run_ends, pieces)
        own = lowest + _PIECE * _ranges(0 * pieces, pieces)
        first = np.maximum(own - _MARGIN, lowest)
        counts = np.minimum(own + _PIECE + _MARGIN, highest) - first
        for chosen in _packed(counts, size):
            places = _ranges(first[chosen], counts[chosen])
            place_in_piece = places - np.repeat(own[chosen], counts[chosen])
            step_s = np.where(places == np.repeat(first[chosen], counts[chosen]), np.inf, self.step_s[places])
            yield Chunk(self.rows[places], step_s, (place_in_piece >= 0) & (place_in_piece < _PIECE))


@np.errstate(invalid="ignore")  # a time may be infinite
def find_tracks(hands: Hands, rows: Rows) -> Tracks:
    rows = rows[np.lexsort((hands.timestamp[rows], hands.track_id[rows]))]
    ids = hands.track_id[rows]
    is_first = np.append(True, (ids[1:] != ids[:-1]) | ~(ids[1:] >= 0))
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts, append=len(rows))
    step_s = np.diff(hands.timestamp[rows].astype(float), prepend=np.nan)
    step_s[is_first | ~(step_s > _SHORTEST_STEP_S)] = np.inf
    in_order = step_s[np.lexsort((step_s, np.cumsum(is_first)))]
    usual_s = np.repeat(in_order[starts + np.maximum(lengths - 2, 0) // 2], lengths)
    step_s[step_s > np.minimum(_GAP_STEPS * usual_s, _LONGEST_STEP_S)] = np.inf
    return Tracks(rows, starts, lengths, step_s)


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers from each `starts[i]` on, one range after another."""
    return np.repeat(starts + counts - np.cumsum(counts), counts) + np.arange(counts.sum())


def _packed(counts: np.ndarray, size: int) -> list[np.ndarray]:
    """Consecutive items, grouped so that a group's counts add up to about `size`."""
    group = (np.cumsum(counts) - counts) // size
    return np.split(np.arange(len(counts)), np.flatnonzero(np.diff(group)) + 1) if len(counts) else []
