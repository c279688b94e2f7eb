"""A view is the scene's features in one frame. This is how views are stored, and read back in windows.

Features lie in a copy of the frame that is at most `TRACKED_PX` long.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float, UInt8

Grey = UInt8[np.ndarray, "rows columns"]
# Each frame of a shot: its time, and its packed view if it has one.
Packed = Iterable[tuple[float, bytes | None]]

TRACKED_PX = 640
# `gradients` are in grey levels a pixel: along the angle `normal`, where it is strongest, and across it.
FEATURE = np.dtype([("id", "<u4"), ("xy", "<f4", 2), ("normal", "<f2"), ("gradients", "<f2", 2)])
WINDOW_VIEWS = 60
_MIN_SHARED = 8
_ROUND_TRIP_PX = 0.5
FLOW_WINDOW_PX = 15
_FLOW = {
    "winSize": (FLOW_WINDOW_PX, FLOW_WINDOW_PX),
    "maxLevel": 3,
    "minEigThreshold": 1e-6,  # so low that edges pass
    "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02),
}


@dataclass(frozen=True)
class View:
    """`row` counts the shot's frames."""

    row: int
    timestamp: float
    features: np.ndarray


def tracked_size(width: int, height: int) -> tuple[int, int]:
    scale = min(1, TRACKED_PX / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def pack(features: np.ndarray, grey: Grey | None = None) -> bytes:
    """The number of features, the features, and perhaps the picture as a JPEG."""
    picture = b"" if grey is None else cv2.imencode(".jpg", grey)[1].tobytes()
    return len(features).to_bytes(2, "little") + features.tobytes() + picture


def follow(features: np.ndarray, before: Grey, after: Grey) -> tuple[np.ndarray, float]:
    """The features that can be followed there and back, in their new places, and their median motion."""
    if not len(features) or before.shape != after.shape:
        return features[:0], 0
    start = np.ascontiguousarray(features["xy"])
    there, found, _ = cv2.calcOpticalFlowPyrLK(before, after, start, None, **_FLOW)  # type: ignore[call-overload]
    back, returned, _ = cv2.calcOpticalFlowPyrLK(after, before, there, None, **_FLOW)  # type: ignore[call-overload]
    miss = np.einsum("nij,nj->ni", precision(features), back - start)
    inside = ((there >= 2) & (there < np.array(after.shape[::-1]) - 3)).all(1)
    kept = inside & (found & returned).ravel().astype(bool) & (np.hypot(*miss.T) < _ROUND_TRIP_PX)
    moved = features[kept]
    moved["xy"] = there[kept]
    return moved, float(np.median(np.hypot(*(there - start)[kept].T))) if kept.any() else np.inf


def precision(features: np.ndarray) -> Float[np.ndarray, "features 2 2"]:
    """What turns a feature's error into pixels of a clear corner's. Along an edge, it counts for nothing."""
    angle, (strong, weak) = features["normal"].astype(float), features["gradients"].astype(float).T
    across = strong / np.hypot(strong, 2)
    along = np.where(weak > 0.25 * strong, weak / np.hypot(weak, 2), 0)
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([across * cos, across * sin, -along * sin, along * cos], -1).reshape(-1, 2, 2)


def windows(packed: Packed) -> Iterator[list[View]]:
    """Runs of linked views. Each starts at the last view of the one before, unless the link broke there."""
    run: list[View] = []
    for view in _views(packed):
        if run and len(np.intersect1d(run[-1].features["id"], view.features["id"])) < _MIN_SHARED:
            if len(run) > 1:
                yield run
            run = []
        run.append(view)
        if len(run) > 1.5 * WINDOW_VIEWS:  # and not sooner, so that no short window is left over
            yield run[:WINDOW_VIEWS]
            run = run[WINDOW_VIEWS - 1 :]
    if len(run) > 1:
        yield run


def _views(packed: Packed) -> Iterator[View]:
    """Where one stretch follows another, the features of the first are followed into the second."""
    last: tuple[np.ndarray, Grey] | None = None
    first_id = next_id = 0
    for row, (timestamp, content) in enumerate(packed):
        if content is None:
            continue
        features = np.frombuffer(content, FEATURE, int.from_bytes(content[:2], "little"), 2).copy()
        jpeg = np.frombuffer(content, np.uint8, offset=2 + features.nbytes)
        grey = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE) if len(jpeg) else None
        carried = features[:0]
        if last and grey is not None:
            first_id, carried = next_id, follow(*last, grey)[0]
        features["id"] += first_id
        next_id = max(next_id, int(features["id"].max(initial=0)) + 1)
        last = None if grey is None else (features, grey)
        yield View(row, timestamp, np.append(carried, features))
