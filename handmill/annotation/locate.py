"""Finding the hand in a depth frame: it is the free end of a limb near the camera."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial.distance import cdist

from handmill.annotation.sequence import Depth

Point = Float[np.ndarray, "3"]
Camera = Float[np.ndarray, "3 3"]

_WIDTH_PX = 160  # of the coarse copy that is searched
_JUMP_MM = 70
_NEAREST_MM = 100
_LEAST_AREA_MM2 = 1500
_LIMB_MM = 330
_HAND_MM = 170
_FURTHEST_MOVE_MM = 80
_CANDIDATES, _FURTHEST_BEHIND_MM = 4, 200  # limbs are tried from the nearest backwards
_AREA_MM2 = (8000, 18000)
_NEARNESS_MM = 120  # a limb this much further back needs to be e times as like a hand


def unproject(pixels: Float[np.ndarray, "*points 2"], z: np.ndarray | float, K: Camera) -> np.ndarray:
    """The camera-space points that lie at depth `z` behind pixels."""
    rays = np.ones((*pixels.shape[:-1], 3))
    rays[..., :2] = (pixels - K[:2, 2]) / K.diagonal()[:2]
    return np.asarray(rays * np.asarray(z)[..., None])


def surfaces(
    depth: Depth, mask: Bool[np.ndarray, "height width"], jump_mm: float
) -> Int[np.ndarray, "height width"]:
    """A label for each unbroken surface within the mask. The far side of a jump in depth has label 0."""
    nearest = cv2.erode(np.where(mask, depth, np.float32(np.inf)), np.ones((3, 3), np.uint8))
    return cv2.connectedComponents((mask & (depth < nearest + jump_mm)).view(np.uint8), connectivity=8)[1]


@dataclass(frozen=True)
class _Scene:
    """The larger surfaces of a coarse copy of the frame, as points."""

    points: Float[np.ndarray, "points 3"]
    labels: Int[np.ndarray, " points"]
    areas_mm2: Float[np.ndarray, " points"]
    at_border: Bool[np.ndarray, " points"]

    @classmethod
    def of(cls, depth: Depth, K: Camera, near: Point | None) -> "_Scene":
        step = max(1, depth.shape[1] // _WIDTH_PX)
        z = cv2.medianBlur(np.ascontiguousarray(depth[::step, ::step]), 3)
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

    def end_of_limb(self, seed: int) -> Point:
        """The middle of the part furthest from where the limb leaves the picture or joins the body."""
        tip = self.points[seed]
        reach = self.distances(tip)
        is_limb = (self.labels == self.labels[seed]) & (reach < _LIMB_MM)
        if len(exits := self.points[is_limb & (self.at_border | (reach > 0.9 * _LIMB_MM))]):
            limb = self.points[is_limb][:: is_limb.sum() // 500 + 1]
            tip = limb[cdist(limb, exits[:: len(exits) // 30 + 1]).min(axis=1).argmax()]
        end = self.points[is_limb & (self.distances(tip) < _HAND_MM)]
        return np.asarray((end.mean(axis=0) + (end.min(axis=0) + end.max(axis=0)) / 2) / 2)

    def likeness(self, centre: Point) -> float:
        """A hand is near the camera, has a hand's area, and has little but a forearm around it."""
        reach = self.distances(centre) / _HAND_MM
        own, around = self.areas_mm2[reach < 0.6].sum(), self.areas_mm2[(reach > 0.7) & (reach < 1.1)].sum()
        size = min(own / _AREA_MM2[0], 1, _AREA_MM2[1] / (own + 1))
        return float(size * own / (own + around + 1)) ** 2 * math.exp(-centre[2] / _NEARNESS_MM)


def find_hand(depth: Depth, K: Camera, near: Point | None = None) -> Point | None:
    """The hand's centre, or None. With `near`, the hand is the limb at that point, if there is one."""
    scene = _Scene.of(depth, K, near)
    if not len(scene.points):
        return None
    if near is not None:
        gaps = scene.distances(near)
        return scene.end_of_limb(int(gaps.argmin())) if gaps.min() < _FURTHEST_MOVE_MM else None
    z, centres = scene.points[:, 2].copy(), []
    limit = z.min() + _FURTHEST_BEHIND_MM
    while len(centres) < _CANDIDATES and z.min() < limit:
        centres.append(scene.end_of_limb(seed := int(z.argmin())))
        z[(scene.labels == scene.labels[seed]) & (scene.distances(scene.points[seed]) < _LIMB_MM)] = np.inf
    return max(centres, key=scene.likeness)


def point_at(depth: Depth, K: Camera, pixel: Float[np.ndarray, "2"]) -> Point | None:
    """The surface at a click, or None where there is no reading nearby."""
    x, y = np.round(pixel).astype(int)
    around = depth[max(y - 3, 0) : max(y + 4, 0), max(x - 3, 0) : max(x + 4, 0)]
    readings = around[around > _NEAREST_MM]
    return unproject(pixel, float(np.quantile(readings, 0.25, method="lower")), K) if len(readings) else None
