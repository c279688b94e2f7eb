"""What a detector is, and what it finds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from handmill.media.frame import Frame

_REQUIRED = {"keypoints": (21, 2), "confidence": (21,)}
_OPTIONAL = {"depth": (21,), "world": (21, 3), "visibility": (21,), "spread": (21, 2)}

Bodies = Float[np.ndarray, "people 6 3"]
"""The shoulders, elbows and wrists, each left one before the right: x and y in pixels, and a confidence."""


@dataclass(frozen=True, eq=False)
class Hand:
    """One hand in one frame. Joints are in OpenPose order; the arrays become read-only float32.

    Attributes:
        keypoints: frame pixels, with (0, 0) the centre of the top-left pixel.
        confidence: in [0, 1], and 0 for a joint that is missing.
        is_left: whether it is the person's own left hand, taking the picture as unmirrored.
        depth: each joint's distance behind the wrist, in pixels at the hand's scale.
        world: metres about any origin, along the frame's axes: x right, y down, z forward.
        visibility: the chance that each joint shows, being neither covered nor outside the frame.
        spread: each joint's standard deviation in pixels: along one axis of the frame, then in depth
            about the mean of the joints.
        left_probability: the chance that it is a left hand, by which it counts in its track's vote.
    """

    keypoints: Float[np.ndarray, "21 2"]
    confidence: Float[np.ndarray, "21"]
    is_left: bool
    depth: Float[np.ndarray, "21"] | None = None
    world: Float[np.ndarray, "21 3"] | None = None
    visibility: Float[np.ndarray, "21"] | None = None
    spread: Float[np.ndarray, "21 2"] | None = None
    left_probability: float | None = None

    def __post_init__(self) -> None:
        for name, shape in (_REQUIRED | _OPTIONAL).items():
            if name in _REQUIRED or getattr(self, name) is not None:
                object.__setattr__(self, name, _checked(name, getattr(self, name), shape))
        if self.left_probability is not None:
            object.__setattr__(self, "left_probability", float(self.left_probability))
        for name in ("confidence", "visibility", "left_probability"):
            if (chances := getattr(self, name)) is not None:
                _check_chances(name, np.asarray(chances))
        if self.spread is not None and self.spread.min() <= 0:
            raise ValueError(f"spread must be above 0, not {self.spread.min():g}")
        if not self.confidence.any():
            raise ValueError("confidence is 0 for every joint: leave such a hand out")
        if self.is_left not in (False, True):
            raise ValueError(f"is_left must be True or False, not {self.is_left!r}")
        object.__setattr__(self, "is_left", bool(self.is_left))

    def optional_arrays(self) -> dict[str, np.ndarray]:
        """By name, with NaN for those that the detector does not give."""
        return {
            name: np.full(shape, np.nan) if getattr(self, name) is None else getattr(self, name)
            for name, shape in _OPTIONAL.items()
        }


def _check_chances(name: str, chances: np.ndarray) -> None:
    if not 0 <= chances.min() <= chances.max() <= 1:
        raise ValueError(f"{name} must lie in [0, 1], not [{chances.min():g}, {chances.max():g}]")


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


@runtime_checkable
class FindsBodies(Protocol):
    """A detector that also tells whose hands they are, for `--motion`."""

    def detect_people(
        self, path: Path, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, list[Hand], Bodies | None]]:
        """Takes the place of `detect`. The bodies are None for a frame in which none was looked for."""
        ...
