"""The same video or photo under another name: by its bytes, or by its pictures and then its hands."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, UInt64

from handmill.media.fingerprint import SKETCH_BITS, same_video, sketches

HAND_COLUMNS = ("timestamp", "width", "height", "keypoints", "confidence")
"""What `same_hands` reads. A detector may name the other side in a copy, so sides are not compared."""

_MOST_CANDIDATES = 8
_MAX_DIFFERING_BITS = SKETCH_BITS // 4  # Unrelated videos differ in half.

_SAME_FRAME_S = 0.025
_MIN_SHARED_HANDS = 3
# Distances are in hand sizes. Of the hands that both videos have, half must be close and most near.
_CLOSE, _NEAR, _SAME_PLACE = 0.1, 0.25, 1.0
_JOINTS_A_FINGER = 4
_MIN_SHARE = 0.8


class Originals:
    """The sources that a new one may be a copy of."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str | None, int]] = {}
        self._by_digest: dict[str | None, list[str]] = defaultdict(list)
        self._by_length: dict[int, _Videos] = defaultdict(_Videos)

    def add(self, source_id: str, digest: str | None, duration_s: float, fingerprint: str | None) -> None:
        """Enter a source, in place of whatever had its id."""
        self.discard(source_id)
        self._known[source_id] = (digest, round(duration_s))
        if digest:
            self._by_digest[digest].append(source_id)
        if fingerprint:
            self._by_length[round(duration_s)].add(source_id, fingerprint)

    def discard(self, source_id: str) -> None:
        if source_id in self._known:
            digest, length = self._known.pop(source_id)
            if digest:
                self._by_digest[digest].remove(source_id)
            self._by_length[length].discard(source_id)

    def same_bytes(self, source_id: str, digest: str | None) -> str | None:
        """The id of another source with this digest, if there is one."""
        return next((other for other in self._by_digest.get(digest, ()) if other != source_id), None)

    def same_pictures(self, source_id: str, duration_s: float, fingerprint: str | None) -> Iterator[str]:
        """A few other videos that look the same, the nearest first. Only `same_hands` makes one a copy."""
        if not fingerprint:
            return
        own, length = sketches(fingerprint), round(duration_s)
        near = sorted(each for step in (-1, 0, 1) for each in self._by_length[length + step].nearest(own))
        others = {other: text for _, other, text in near if other != source_id}
        for other in list(others)[:_MOST_CANDIDATES]:
            if same_video(fingerprint, others[other]):
                yield other


class _Videos:
    """Videos of one length. A search reads 16 bytes of each, and a video is sketched when first searched."""

    def __init__(self) -> None:
        self._waiting: dict[str, str] = {}
        self._rows: dict[str, range] = {}
        self._videos: list[tuple[str, str]] = []
        self._sketches = np.zeros((2, 0), np.uint64)
        self._is_present = np.zeros(0, bool)

    def add(self, source_id: str, fingerprint: str) -> None:
        self._waiting[source_id] = fingerprint

    def discard(self, source_id: str) -> None:
        self._waiting.pop(source_id, None)
        self._is_present[self._rows.pop(source_id, range(0))] = False

    def nearest(self, queries: UInt64[np.ndarray, "n 2"]) -> Iterator[tuple[int, str, str]]:
        """The differing bits, id and fingerprint of the videos nearest to each sketch."""
        for video in self._waiting.items():
            self._append(*video)
        self._waiting = {}
        low, high = self._sketches[:, : len(self._videos)]
        # Another sampling rate gives other sketches, yet may share moments. A few videos are all compared.
        most_bits = _MAX_DIFFERING_BITS if len(self._rows) > _MOST_CANDIDATES else SKETCH_BITS
        for query in queries:
            bits = np.bitwise_count(low ^ query[0]) + np.bitwise_count(high ^ query[1])
            rows = np.flatnonzero((bits <= most_bits) & self._is_present[: len(bits)])
            for row in rows[np.argsort(bits[rows], kind="stable")[: _MOST_CANDIDATES + 1]]:
                source_id, fingerprint = self._videos[row]
                yield int(bits[row]), source_id, fingerprint

    def _append(self, source_id: str, fingerprint: str) -> None:
        own = sketches(fingerprint)
        rows = self._rows[source_id] = range(len(self._videos), len(self._videos) + len(own))
        if rows.stop > len(self._is_present):
            self._sketches = np.pad(self._sketches, ((0, 0), (0, rows.stop)))
            self._is_present = np.pad(self._is_present, (0, rows.stop))
        self._sketches[:, rows], self._is_present[rows] = own.T, True
        self._videos += [(source_id, fingerprint)] * len(own)


class _Hands(NamedTuple):
    """In order of time, with keypoints in units of the frame's longer side."""

    times_s: Float[np.ndarray, " hands"]
    points: Float[np.ndarray, "hands 21 2"]
    is_seen: Bool[np.ndarray, "hands 21"]

    @classmethod
    def of(cls, table: pa.Table) -> "_Hands":
        table = table.select(HAND_COLUMNS).sort_by("timestamp")
        times_s, width, height, keypoints, confidence = map(_numbers, table.columns)
        points = (keypoints.reshape(-1, 21, 2) + 0.5) / np.maximum(width, height)[:, None, None]
        return cls(times_s, points, confidence.reshape(-1, 21) > 0)


def same_hands(a: pa.Table, b: pa.Table) -> bool:
    """Whether two videos' detections show the same hands at the same times, at any size and sampling rate.

    In doubt it says no: without hands, or if the two rates share too few frames.
    """
    if min(len(a), len(b)) < _MIN_SHARED_HANDS:
        return False
    first, second = _Hands.of(a), _Hands.of(b)
    return _are_among(first, second) and _are_among(second, first)


def _are_among(hands: _Hands, others: _Hands) -> bool:
    """Poses are compared where both have a hand. Elsewhere, one in that place in the next sample will do."""
    distances = _nearest(hands, others, _SAME_FRAME_S)
    shared = distances[distances < _SAME_PLACE]
    step_s = min(np.diff(np.unique(others.times_s)), default=0)
    return bool(
        len(shared) >= _MIN_SHARED_HANDS
        and np.median(shared) < _CLOSE
        and (shared < _NEAR).mean() >= _MIN_SHARE
        and (_nearest(hands, others, step_s + _SAME_FRAME_S) < _SAME_PLACE).mean() >= _MIN_SHARE
    )


def _nearest(hands: _Hands, others: _Hands, reach_s: float) -> Float[np.ndarray, " hands"]:
    """Each hand's distance from the most similar of the others within that time."""
    starts, stops = np.searchsorted(others.times_s, [hands.times_s - reach_s, hands.times_s + reach_s])
    nearest = np.full(len(starts), np.inf)
    for offset in range((stops - starts).max()):
        rows = np.flatnonzero(starts + offset < stops)
        nearest[rows] = np.minimum(nearest[rows], _distances(hands, rows, others, starts[rows] + offset))
    return nearest


def _distances(hands: _Hands, rows: np.ndarray, others: _Hands, other_rows: np.ndarray) -> np.ndarray:
    """The mean over the joints that differ most, so that one bent finger counts."""
    is_seen = (hands.is_seen[rows] & others.is_seen[other_rows])[..., None]
    points = hands.points[rows]
    errors = np.linalg.norm(np.where(is_seen, points - others.points[other_rows], 0), axis=-1)
    extent = points.max(axis=1, where=is_seen, initial=0) - points.min(axis=1, where=is_seen, initial=1)
    size = np.linalg.norm(extent.clip(0), axis=-1)
    worst = np.sort(errors)[:, -_JOINTS_A_FINGER:].mean(axis=1)
    return np.divide(worst, size, out=np.full_like(size, np.inf), where=size > 0)


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.list_flatten(column, recursive=True) if column.type.num_fields else column, float)
