"""The parts of a video that a user asks for, as spans of time."""

import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float64, Int64

from handmill.errors import PermanentError

Span = tuple[float, float | None]
"""Its start and its end in seconds. The end is left out of it, and None is the video's own."""

WHOLE: Span = (0.0, None)
_ROUNDING_S = 1.1e-3


def normalised(spans: Iterable[Span]) -> list[Span]:
    """In order and each once. The whole video has none."""
    spans = sorted(set(spans), key=_limits)
    return [] if WHOLE in spans else spans


def added(stored: Iterable[Span], listed: list[Span]) -> list[Span]:
    """Listed spans take the place of the stored ones that they overlap, and leave the others."""
    new = np.array([_limits(span) for span in listed])
    apart = (span for span in stored if not ((new[:, 0] < _limits(span)[1]) & (span[0] < new[:, 1])).any())
    return normalised([*apart, *listed])


def covers(spans: list[Span], others: list[Span]) -> bool:
    return _joined([*(spans or [WHOLE]), *(others or [WHOLE])]) == _joined(spans or [WHOLE])


def frames_within(
    spans: list[Span], timestamps: Float64[np.ndarray, " frames"], sampled: Int64[np.ndarray, " sampled"]
) -> list[Int64[np.ndarray, " own"]]:
    """The sampled frames of each unbroken stretch. One that falls between two of them has its first frame."""
    limits, stretches = np.searchsorted(timestamps + _ROUNDING_S, _joined(spans or [WHOLE])), []
    for frames in _joined((first, stop) for first, stop in limits.tolist() if first < stop):
        own = sampled[slice(*np.searchsorted(sampled, frames))]
        stretches.append(own if len(own) else np.array(frames[:1]))
    if not stretches:
        raise PermanentError(
            f"it has no frame in {spans_text(spans)}: its last is at {_clock(timestamps[-1])}"
        )
    return stretches


def spans_text(spans: list[Span]) -> str:
    if len(spans) > 2:
        return f"{len(spans)} parts"
    return " and ".join(
        f"{_clock(start)} to {'the end' if end is None else _clock(end)}" for start, end in spans
    )


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 3), 60)
    hours = f"{minutes // 60:.0f}:{minutes % 60:02.0f}" if minutes >= 60 else f"{minutes:.0f}"
    return f"{hours}:{rest:06.3f}".rstrip("0").rstrip(".")


def _limits(span: Span) -> tuple[float, float]:
    return span[0], math.inf if span[1] is None else span[1]


def _joined(spans: Iterable[Span]) -> list[tuple[float, float]]:
    """Those that overlap or touch as one."""
    joined: list[tuple[float, float]] = []
    for start, end in sorted(map(_limits, spans)):
        if joined and start <= joined[-1][1]:
            start, end = joined[-1][0], max(end, joined.pop()[1])
        joined.append((start, end))
    return joined
