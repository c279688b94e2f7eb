"""Finding the hand in a depth frame: it is the free end of a limb near the camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial.distance import cdist

from handmill.annotation.depth.points import Camera, Point, coarse, surfaces, unproject
from handmill.annotation.depth.sequence import Depth

Candidates = Float[np.ndarray, "candidates 4"]  # a centre, and the logarithm of its likeness to a hand

_WIDTH_PX = 160  # of the coarse copy that is searched
_JUMP_MM = 70
_NEAREST_MM = 100
_LEAST_AREA_MM2 = 1500
_LIMB_MM, _ARM_MM = 330, 520
_HAND_MM, _FREE_MM = 170, 15
_FURTHEST_MOVE_MM = 80
_LIMBS, _FURTHEST_BEHIND_MM = 4, 200  # limbs are tried from the nearest backwards
_JUMP_COST = 1.5
_AREA_MM2 = (8000, 18000)
_NEARNESS_MM = 120  # a limb this much further back needs to be e times as like a hand


@dataclass(frozen=True)
class _Scene:
    """The larger surfaces of a coarse copy of the frame, as points."""

    points: Float[np.ndarray, "points 3"]
    labels: Int[np.ndarray, " points"]
    areas_mm2: Float[np.ndarray, " points"]
    at_border: Bool[np.ndarray, " points"]

    @classmethod
    def of(cls, depth: Depth, K: Camera, near: Point | None) -> "_Scene":
        z, _, step = coarse(depth, K, _WIDTH_PX)
        labels, areas_mm2 = surfaces(z, z > _NEAREST_MM, _JUMP_MM), np.square(z * step / K[0, 0])
        is_kept = (np.bincount(labels.ravel(), areas_mm2.ravel()) > _LEAST_AREA_MM2)[labels] & (labels > 0)
        front = z[is_kept].min(initial=np.inf) if near is None else near[2]
        at = rows, columns = np.nonzero(is_kept & (np.abs(z - front) < _LIMB_MM + _FURTHEST_BEHIND_MM))
        at_border = (rows % (len(z) - 1) == 0) | (columns % (z.shape[1] - 1) == 0)
        return cls(
            unproject(np.column_stack([columns, rows]) * step, z[at], K), labels[at], areas_mm2[at], at_border
        )

    def distances(self, point: Point) -> Float[np.ndarray, " points"]:
        return np.asarray(cdist(point[None], self.points)[0])

    def free_ends(self, seed: int) -> list[np.ndarray]:
        """The points of a limb's free end. An arm that joins nothing in the picture has two."""
        reach, is_surface = self.distances(self.points[seed]), self.labels == self.labels[seed]
        if reach[is_surface].max() < _ARM_MM and not self.at_border[is_surface].any():
            limb = self.points[is_surface]
            tip = _furthest(limb, self.points[[seed]])
            return [_around(limb, tip), _around(limb, _furthest(limb, tip[None]))]
        is_limb = is_surface & (reach < _LIMB_MM)
        limb, exits = self.points[is_limb], is_limb & (self.at_border | (reach > 0.9 * _LIMB_MM))
        if not exits.any():
            return [_around(limb, self.points[seed])]
        tips = [_furthest(limb, self.points[exits])]
        if self.at_border[is_limb].any():  # the hand's side may touch the border, as well as the arm's end
            end = _furthest(limb, limb.mean(axis=0, keepdims=True))
            ends = np.array([end, _furthest(limb, end[None])])
            is_free = cdist(ends, self.points[exits]).min(axis=1) > _FREE_MM
            tips += list(ends[is_free & (cdist(ends, tips)[:, 0] > _HAND_MM / 2)])
        return [_around(limb, tip) for tip in tips]

    def candidates(self, seed: int) -> Candidates:
        ends = self.free_ends(seed)
        centres, breadths = (
            np.array([_middle(end) for end in ends]),
            np.array([_breadth(end) for end in ends]),
        )
        return np.column_stack(
            [centres, self._likeness(centres[breadths.argmax()]) + breadths - breadths.max()]
        )

    def _likeness(self, centre: Point) -> float:
        """A hand is near the camera, has a hand's area, and has little but a forearm around it."""
        reach = self.distances(centre) / _HAND_MM
        own, around = (
            1 + self.areas_mm2[part].sum() for part in (reach < 0.6, (reach > 0.7) & (reach < 1.1))
        )
        size = min(own / _AREA_MM2[0], 1, _AREA_MM2[1] / own)
        return float(2 * math.log(size * own / (own + around)) + nearness(centre))


def nearness(centre: Point) -> float:
    return float(-centre[2] / _NEARNESS_MM)


def find_candidates(depth: Depth, K: Camera) -> Candidates:
    scene, found = _Scene.of(depth, K, None), [np.empty((0, 4))]
    z = scene.points[:, 2].copy()
    limit = z.min(initial=np.inf) + _FURTHEST_BEHIND_MM
    while len(found) <= _LIMBS and z.min(initial=np.inf) < limit:
        found.append(scene.candidates(seed := int(z.argmin())))
        z[(scene.labels == scene.labels[seed]) & (scene.distances(scene.points[seed]) < _LIMB_MM)] = np.inf
    return np.concatenate(found)


def choose_hands(candidates: Sequence[Candidates]) -> list[Point | None]:
    """Each frame's hand: the path through the candidates that is most like one and jumps least (Viterbi)."""
    frames = [frame for frame, each in enumerate(candidates) if len(each)]
    centres: list[Point | None] = [None] * len(candidates)
    totals, before = np.zeros(1), np.zeros((1, 3))
    sources: list[np.ndarray] = []
    for frame in frames:
        jumps = np.minimum(cdist(candidates[frame][:, :3], before) / _HAND_MM, 1) ** 2
        sources.append((options := totals - _JUMP_COST * jumps * bool(sources)).argmax(axis=1))
        totals, before = options.max(axis=1) + candidates[frame][:, 3], candidates[frame][:, :3]
    choice = totals.argmax()
    for frame, source in zip(frames[::-1], sources[::-1], strict=True):
        centres[frame], choice = candidates[frame][choice, :3], source[choice]
    return centres


def follow_hand(depth: Depth, K: Camera, before: Point) -> Point | None:
    """The centre of the limb's end that was at `before` a frame ago, if it is still there."""
    gaps = (scene := _Scene.of(depth, K, before)).distances(before)
    if gaps.min(initial=np.inf) > _FURTHEST_MOVE_MM:
        return None
    centres = scene.candidates(int(gaps.argmin()))[:, :3]
    return np.asarray(centres[np.linalg.norm(centres - before, axis=1).argmin()])


def point_at(depth: Depth, K: Camera, pixel: Float[np.ndarray, "2"]) -> Point | None:
    """The surface at a click, or None where there is no reading nearby."""
    x, y = np.round(pixel).astype(int)
    around = depth[max(y - 3, 0) : max(y + 4, 0), max(x - 3, 0) : max(x + 4, 0)]
    readings = around[around > _NEAREST_MM]
    return unproject(pixel, float(np.quantile(readings, 0.25, method="lower")), K) if len(readings) else None


def centre_behind(foreground: Depth, K: Camera, pixels: Float[np.ndarray, "points 2"]) -> Point | None:
    """The centre of the hand that has these joints. Those that miss it, or lie far astray, do not count."""
    points = [point for pixel in pixels if (point := point_at(foreground, K, pixel)) is not None]
    if not points:
        return None
    z = float(np.quantile([point[2] for point in points], 0.4, method="lower"))
    joints = unproject(pixels, z, K)
    is_close = (reach := np.linalg.norm(joints - np.median(joints, axis=0), axis=1)) < reach.min() + _HAND_MM
    return _middle(joints[is_close])


def _furthest(points: np.ndarray, others: np.ndarray) -> Point:
    points, others = points[:: len(points) // 500 + 1], others[:: len(others) // 30 + 1]
    return np.asarray(points[cdist(points, others).min(axis=1).argmax()])


def _around(points: np.ndarray, tip: Point) -> np.ndarray:
    return np.asarray(points[cdist(tip[None], points)[0] < _HAND_MM])


def _middle(points: np.ndarray) -> Point:
    return np.asarray((points.mean(axis=0) + (points.min(axis=0) + points.max(axis=0)) / 2) / 2)


def _breadth(end: np.ndarray) -> float:
    """Tells a hand from its elbow: it is broader across its longest axis, and tends to be nearer."""
    centred = end - end.mean(axis=0)
    across_mm2 = np.linalg.eigvalsh(centred.T @ centred / len(end))[1]
    return float(2 * np.log(across_mm2 + 10) - end[:, 2].mean() / _NEARNESS_MM)
