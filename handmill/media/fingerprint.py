"""Notices the same video under two links, also when it was re-encoded or resized.

A fingerprint is a few tiny grey pictures and their times. Clips shot in one room look alike at that size,
so two videos are the same only if what moves in them is the same too.
"""

import base64
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from jaxtyping import Float32, UInt8, UInt64

from handmill.media.frame import Frame

_SIDE = 16
_MOMENTS = 14
_MOMENT = np.dtype([("time_s", "<f4"), ("grey", "u1", _SIDE * _SIDE)])
SKETCH_BITS = 128
_SKETCH_MOMENTS = _MOMENTS // 2

# Differences and motion are in grey levels.
_SAME_TIME_S = 0.06
_MAX_DIFFERENCE = 32.0
_MIN_MOTION = 0.5
_MAX_UNSHARED_MOTION = 0.5


def thumbnail(frame: Frame) -> UInt8[np.ndarray, "16 16"]:
    grey = cv2.cvtColor(frame.thumbnail, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)


def moment_stride(frames: int) -> int:
    """With powers of two, copies that differ by a frame in length still share moments."""
    return 1 << (max(frames - 1, 0) // _MOMENTS).bit_length()


def fingerprint(
    timestamps: Sequence[float] | np.ndarray, thumbnails: Sequence[np.ndarray] | np.ndarray
) -> str:
    """Under 5 KB of text for the sampled frames of a video, in order."""
    stride = moment_stride(len(timestamps))
    moments = np.zeros(len(timestamps[::stride]), _MOMENT)
    moments["time_s"] = timestamps[::stride]
    moments["grey"] = np.reshape(thumbnails[::stride], (-1, _SIDE * _SIDE))
    return base64.b64encode(moments.tobytes()).decode()


def same_video(a: str, b: str) -> bool:
    """For videos of nearly equal length, sampled at one rate. In doubt, as with still videos, it says no."""
    first, second = _shared_moments(a, b)
    if len(first) < 3 or np.abs(first - second).max() > _MAX_DIFFERENCE:
        return False
    first, second = first - np.median(first, axis=0), second - np.median(second, axis=0)
    motion = np.maximum(first.std(axis=1), second.std(axis=1))
    unshared = (first - second).std(axis=1)
    # The median keeps a shared title card or fade from vouching for the rest.
    is_shared = (motion > _MIN_MOTION) & (unshared < _MAX_UNSHARED_MOTION * motion)
    return bool(is_shared.mean() >= 0.5)


def sketches(text: str) -> UInt64[np.ndarray, "n 2"]:
    """Random projections of a fingerprint's motion, a bit each. Those of copies differ in few bits.

    A nearly full fingerprint has a second sketch, as a copy with one more frame has twice the stride.
    """
    greys = np.frombuffer(base64.b64decode(text), _MOMENT)["grey"]
    views = [greys[:_SKETCH_MOMENTS], greys[::2]][: 1 + (len(greys) >= _MOMENTS - 1)]
    return np.array([_sketch(view) for view in views if len(view)], np.uint64).reshape(-1, 2)


def _sketch(greys: UInt8[np.ndarray, "moments 256"]) -> UInt64[np.ndarray, " 2"]:
    motion = greys - greys.mean(axis=0, dtype=np.float32)
    return np.packbits(motion.ravel() @ _directions()[: motion.size] > 0).view(np.uint64)


@cache
def _directions() -> Float32[np.ndarray, "pixels bits"]:
    return np.random.default_rng(0).standard_normal((_SKETCH_MOMENTS * _SIDE**2, SKETCH_BITS), np.float32)


def _shared_moments(a: str, b: str) -> tuple[Float32[np.ndarray, "n 256"], Float32[np.ndarray, "n 256"]]:
    first, second = (np.frombuffer(base64.b64decode(text), _MOMENT) for text in (a, b))
    rows, columns = np.nonzero(np.abs(first["time_s"][:, None] - second["time_s"]) < _SAME_TIME_S)
    return first["grey"][rows].astype(np.float32), second["grey"][columns].astype(np.float32)
