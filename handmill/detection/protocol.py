"""What a detector is, and what it finds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from handmill.media.frame import Frame

_SHAPES = {"keypoints": (21, 2), "confidence": (21,), "depth": (21,), "world": (21, 3)}
_OPTIONAL = ("depth", "world")


@dataclass(frozen=True, eq=False)
class Hand:
    """One hand in one frame. Joints are in OpenPose order; the arrays become read-only float32.

    Attributes:
        keypoints: frame pixels, with (0, 0) the centre of the top-left pixel.
        confidence: in [0, 1], and 0 for a joint that is missing.
        is_left: whether it is the person's own left hand, taking the picture as unmirrored.
        depth: each joint's distance behind the wrist, in pixels at the hand's scale.
        world: metres about any origin, along the frame's axes: x right, y down, z forward.
    """

    keypoints: Float[np.ndarray, "21 2"]
    confidence: Float[np.ndarray, "21"]
    is_left: bool
    depth: Float[np.ndarray, "21"] | None = None
    world: Float[np.ndarray, "21 3"] | None = None

    def __post_init__(self) -> None:
        for name, shape in _SHAPES.items():
            if name not in _OPTIONAL or getattr(self, name) is not None:
                object.__setattr__(self, name, _checked(name, getattr(self, name), shape))
        if self.confidence.min() < 0 or self.confidence.max() > 1:
            raise ValueError(
                f"confidence must lie in [0, 1], not [{self.confidence.min():g}, {self.confidence.max():g}]"
            )
        if not self.confidence.any():
            raise ValueError("confidence is 0 for every joint: leave such a hand out")
        if self.is_left not in (False, True):
            raise ValueError(f"is_left must be True or False, not {self.is_left!r}")
        object.__setattr__(self, "is_left", bool(self.is_left))


def _checked(name: str, values: object, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, dtype=np.float32)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite: give a missing joint any number and the confidence 0")
    array.flags.writeable = False
    return array


@runtime_checkable
class Detector(Protocol):
    """Finds hands. One instance serves several threads at once.

    It may describe itself in `info`, a `DetectorInfo`, or in just `name`, `sha256` and `licence`.
    """

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        """Yield every frame, in order, with its hands.

        `frames` are sampled in order from the file at `path`: one photo, or one stretch of a video.
        State between frames belongs in this generator's own variables, and it may read a few
        frames ahead to fill a batch.
        """
        ...
