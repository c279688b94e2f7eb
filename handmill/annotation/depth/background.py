"""The background of a depth frame: large planes, and whatever stays still while something else moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from handmill.annotation.depth.planes import Mask, on_planes
from handmill.annotation.depth.points import Camera, coarse, enlarged, points_of, surfaces
from handmill.annotation.depth.sequence import Depth

SAMPLED_FRAMES = 24
_FILE = "background.npy"
_WIDTH_PX = 80
_NOISE = 0.01  # of the distance
_JUMP_MM = 70
_LEAST_MOVER_MM2 = 4000  # half a hand
_CLEAR_MM = 200  # a still palm is never this far from its moving fingers
_LEAST_SIGHTINGS = 3


@dataclass(frozen=True, eq=False)
class Background:
    """`static` is the depth of the scene without the person, and zero where that is not known."""

    K: Camera
    static: Depth | None = None

    @classmethod
    def learn(cls, depths: Sequence[Depth], K: Camera) -> "Background":
        """From frames spread over the sequence. A moving camera leaves nothing still to learn."""
        if len(depths) < 2 * _LEAST_SIGHTINGS:
            return cls(K)
        stack = np.array(depths)
        furthest = np.partition(stack, -_LEAST_SIGHTINGS, axis=0)[-_LEAST_SIGHTINGS]
        is_still = np.array([_agree(depth, furthest) for depth in depths])
        counts = is_still.sum(axis=0, dtype=np.float32)
        static = np.sum(stack, axis=0, where=is_still) / np.maximum(counts, 1)
        sightings = sum(
            _clear_of_motion(depth, static, K) & still for depth, still in zip(depths, is_still, strict=True)
        )
        return cls(K, static * ((sightings >= _LEAST_SIGHTINGS) & (counts >= len(depths) / 2)))

    @classmethod
    def load(cls, folder: Path, K: Camera) -> "Background":
        return cls(K, np.load(folder / _FILE) if (folder / _FILE).exists() else None)

    def save(self, folder: Path) -> None:
        if self.static is not None:
            np.save(folder / _FILE, self.static)

    def removed_from(self, depth: Depth) -> Depth:
        """The frame with the background's readings negated, so that they still tell where space is empty."""
        is_background = on_planes(depth, self.K)
        if self.static is not None:
            is_background |= _agree(depth, self.static)
        return np.where(is_background, -depth, depth)

    def sparing(self, depth: Depth, pixels: Float[np.ndarray, "points 2"]) -> "Background":
        """Without the static part if most of these pixels of a hand lie on it: that hand has never moved."""
        if self.static is None:
            return self
        columns, rows = np.rint(pixels).clip(0, np.array(depth.shape[::-1]) - 1).astype(int).T
        is_static = _agree(depth, self.static) & ~on_planes(depth, self.K)
        return Background(self.K) if is_static[rows, columns].mean() > 0.5 else self


def _agree(depth: Depth, other: Depth) -> Mask:
    return np.asarray(np.abs(depth - other) < np.float32(_NOISE) * other)


def _clear_of_motion(depth: Depth, static: Depth, K: Camera) -> Mask:
    """Where the frame is far from all that has moved. If nothing has, the frame may show a resting hand."""
    (small, camera, step), (behind, _, _) = (coarse(each, K, _WIDTH_PX) for each in (depth, static))
    labels = surfaces(small, (small > 0) & (small < behind * (1 - 2 * _NOISE)), _JUMP_MM)
    areas_mm2 = np.bincount(labels.ravel(), np.square(small / camera[0, 0]).ravel())
    has_moved = (areas_mm2 > _LEAST_MOVER_MM2)[labels] & (labels > 0)
    if not has_moved.any():
        return np.zeros(depth.shape, bool)
    points = points_of(small, camera)
    gaps_mm, _ = KDTree(points[has_moved]).query(points, distance_upper_bound=_CLEAR_MM)
    return enlarged(np.isinf(gaps_mm).view(np.uint8), step, depth.shape).view(bool)
