"""Which frame of a copy each labelled frame has become, if any."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Any

import pyarrow as pa

from handmill.errors import PermanentError
from handmill.media.frame import Frame
from handmill.sharing.comparison import Comparison, compare, compare_in_place
from handmill.sharing.footage import Footage, resized
from handmill.sharing.shards import Samples, by_frame
from handmill.storage.schema import to_table

_MOST_MOVEMENT_PX = 0.6
_ALIKE_DISTANCE = 0.7
_STANDS_OUT = 0.5  # of its neighbours' distance
_TIE = 1.15  # of the least distance
_BETWEEN = 1.3  # of the distance between two frames: the most by which one dropped there differs from them
# Times the mismatch that compression usually causes in this copy: for any frame, and for one that stands out.
_NOISE_ALLOWED, _NOISE_ALLOWED_ALONE = 1.35, 2.5
# A lower rate explains the loss of any number of frames. These bound the losses that it does not explain.
_MOST_UNEXPLAINED_SHARE, _MOST_UNLIKE_SHARE = 0.5, 0.2
_MOST_STRETCH = 0.02


@dataclass(frozen=True)
class Match:
    """`indices` takes labelled frames to the copy's, in order. `lost` are those that the copy lacks."""

    samples: Samples
    footage: Footage
    indices: dict[int, int]
    lost: list[int]

    def frames(self) -> Iterator[tuple[Frame, pa.Table]]:
        """Each frame that was found, and its hands with the copy's size, index and time."""
        footage = self.footage
        tables = (resized(table, footage.width, footage.height) for table in self.samples.tables())
        found = (hands for index, hands in by_frame(tables) if index in self.indices)
        for frame, hands in zip(footage.frames(self.indices.values()), found, strict=True):
            place = {"frame_index": [frame.index] * len(hands), "timestamp": [frame.timestamp] * len(hands)}
            yield frame, to_table(hands.schema, place, base=hands)


class _SameFile(Match):
    """A file with the source's digest needs no search. That digest only samples the bytes, so each frame is
    still checked, as it is read. `lost` is whole once all have been.
    """

    def frames(self) -> Iterator[tuple[Frame, pa.Table]]:
        passed = set()
        with suppress(PermanentError):  # the frames beyond the damage are lost
            for frame, hands in super().frames():
                comparison = compare_in_place(self.samples.source, self.footage, frame, hands)
                if _Best.of([comparison], stride=1).accepted(noise_px=0, drops_frames=False):
                    passed.add(frame.index)
                    yield frame, hands
        self.lost.extend(index for index in self.indices if index not in passed)


@dataclass(frozen=True)
class _Best:
    """The closest of a labelled frame's comparisons, and how it sits among them."""

    comparison: Comparison
    ties: list[Comparison]
    stands_out: bool
    is_still: bool
    lies_between: bool

    @classmethod
    def of(cls, comparisons: Sequence[Comparison], stride: int) -> "_Best":
        """`stride` passes over the repeats of a frame in a copy of a higher rate."""
        at, comparison = min(enumerate(comparisons), key=lambda each: each[1].distance)
        beside = [comparisons[other] for other in (at - stride, at + stride) if 0 <= other < len(comparisons)]
        steps = comparisons[max(at - stride + 1, 0) : at + stride + 1]
        return cls(
            comparison,
            ties=[other for other in comparisons if other.distance <= _TIE * comparison.distance],
            stands_out=comparison.distance
            < _STANDS_OUT * min((other.distance for other in beside), default=0),
            is_still=max(other.step_px for other in steps) < _MOST_MOVEMENT_PX,
            lies_between=comparison.distance < _BETWEEN * max(other.step for other in steps),
        )

    def accepted(self, noise_px: float, drops_frames: bool) -> list[Comparison]:
        """The frames that show the hands within a pixel of where they were labelled."""
        if self.stands_out and not drops_frames and self.comparison.distance < _ALIKE_DISTANCE:
            return [
                comparison for comparison in self.ties if comparison.shift_px < 1
            ]  # no lost frame can be mistaken for it
        most_px = math.hypot(_MOST_MOVEMENT_PX, _NOISE_ALLOWED * noise_px)
        if self.stands_out:
            most_px = max(most_px, _NOISE_ALLOWED_ALONE * noise_px)
        if self.is_still and self.comparison.distance < _ALIKE_DISTANCE:
            most_px = max(most_px, _NOISE_ALLOWED_ALONE * _MOST_MOVEMENT_PX)
        return [
            comparison
            for comparison in self.ties
            if comparison.mismatch_px < most_px and comparison.shift_px < _MOST_MOVEMENT_PX
        ]


def match(samples: Samples, footage: Footage) -> Match:
    """Find the labelled frames in a copy, or raise PermanentError if it shows something else."""
    source = samples.source
    if abs(footage.width / footage.height * source.height / source.width - 1) > _MOST_STRETCH:
        shapes = f"{footage.width}x{footage.height}, and the labels are for {source.width}x{source.height}"
        raise PermanentError(f"its shape differs: it is {shapes}")
    if (footage.digest, footage.width, footage.height) == (source.digest, source.width, source.height):
        labelled = {index: index for table in samples.tables() for index in table["frame_index"].to_pylist()}
        if max(labelled, default=0) < len(footage.timestamps):
            return _SameFile(samples, footage, labelled, lost=[])
    if not any(map(len, samples.tables())):
        raise PermanentError("it is not the very same file, and there is no sample to check it by")
    speed = footage.fps / source.fps if source.fps and footage.fps else 1
    stride, drops_frames = max(math.ceil(speed - 0.01), 1), speed < 0.99
    bests = {index: _Best.of(comparisons, stride) for index, comparisons in compare(samples, footage).items()}
    noise_px = median([best.comparison.mismatch_px for best in bests.values() if best.stands_out] or [0])
    indices = pair_in_order({index: best.accepted(noise_px, drops_frames) for index, best in bests.items()})
    lost = {index: best for index, best in bests.items() if index not in indices}
    unexplained = [best for best in lost.values() if not (drops_frames and best.lies_between)]
    unlike = [best for best in unexplained if best.comparison.distance > _ALIKE_DISTANCE]
    if max(len(unexplained) / _MOST_UNEXPLAINED_SHARE, len(unlike) / _MOST_UNLIKE_SHARE) > len(bests):
        raise PermanentError(f"its content differs in {len(unexplained):,} of {len(bests):,} labelled frames")
    if not indices:
        raise PermanentError(
            f"at {footage.fps:.4g} frames a second, it has none of the {len(bests):,} labelled frames"
        )
    return Match(samples, footage, indices, list(lost))


def pair_in_order(options: Mapping[int, Sequence[Comparison]]) -> dict[int, int]:
    """Give the most labelled frames a frame of their own, in order; among equals, the closest and nearest."""
    chains: dict[int, tuple[float, Any]] = {-1: (0, None)}  # by last frame taken: the gain, and linked pairs
    for labelled, comparisons in options.items():
        for comparison in reversed(
            comparisons
        ):  # so that none extends a chain that holds this labelled frame
            gain, pairs = max((chain for last, chain in chains.items() if last < comparison.index), key=_gain)
            longer = (
                gain + 3 - comparison.distance - min(abs(comparison.delay_s), 1),
                (labelled, comparison.index, pairs),
            )
            chains[comparison.index] = max(chains.get(comparison.index, longer), longer, key=_gain)
        if len(chains) > 200:  # the older half lies before every later window
            older = sorted(chains)[:100]
            chains[-1] = max((chains.pop(last) for last in older), key=_gain)
    pairs, backwards = max(chains.values(), key=_gain)[1], []
    while pairs:
        *pair, pairs = pairs
        backwards.append(pair)
    return dict(reversed(backwards))


def _gain(chain: tuple[float, Any]) -> float:
    return chain[0]
