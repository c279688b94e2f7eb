"""Tables, walls and floors: flat surfaces that are too large to be part of a person."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from handmill.annotation.depth.points import Camera, coarse, enlarged, points_of
from handmill.annotation.depth.sequence import Depth

Mask = Bool[np.ndarray, "height width"]

_WIDTH_PX = 80  # of the coarse copy that is searched
_TRIALS, _SCORED_POINTS = 48, 400
_MOST_PLANES = 3
_LEAST_AREA_MM2 = 120_000  # more than the flat part of a chest
_THICKEST = 0.012  # of the distance: a sensor's noise grows with it
_THINNEST_MM, _DEVIATIONS = 3.0, 3.5
_WARP_PX = (13, 13)
_FAR_MM = 1e9
_BLOCK = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Plane:
    """`normal` is of unit length and faces the camera. Readings within `tolerance_mm` lie on the plane."""

    normal: Float[np.ndarray, "3"]
    distance_mm: float
    tolerance_mm: float

    def heights_mm(self, points: Float[np.ndarray, "*points 3"]) -> np.ndarray:
        return np.asarray(points @ self.normal + self.distance_mm)


def fit_plane(points: Float[np.ndarray, "points 3"]) -> Plane:
    """The plane that holds most of the points (RANSAC, then least squares)."""
    random = np.random.default_rng(0)
    a, b, c = points[random.integers(len(points), size=(3, _TRIALS))]
    normals, scored = np.cross(b - a, c - a), points[random.integers(len(points), size=_SCORED_POINTS)]
    slack = _THICKEST * scored[:, 2:] * np.linalg.norm(normals, axis=1)
    is_near = np.abs(scored @ normals.T - np.vecdot(a, normals)) < slack
    plane = _least_squares(scored[is_near[:, is_near.sum(axis=0).argmax()]] if is_near.any() else a[:1])
    for _ in range(2):
        plane = _least_squares(points[np.abs(plane.heights_mm(points)) < _THICKEST * points[:, 2]])
    return plane


def _least_squares(points: Float[np.ndarray, "points 3"]) -> Plane:
    centred = points - (centre := points.mean(axis=0))
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    distance_mm = float(centre @ normal)
    return Plane(-np.copysign(1, distance_mm) * normal, abs(distance_mm), _tolerance_mm(centred @ normal))


def on_planes(depth: Depth, K: Camera) -> Mask:
    """A plane counts only within its outline, so a hand beside a table is not cut at the table's height."""
    found = np.zeros(depth.shape, bool)
    small, small_camera, step = coarse(depth, K, _WIDTH_PX)
    for plane, is_on in _large_planes(small, small_camera):
        heights_mm = _heights_mm(plane, small, small_camera)
        warp_mm, is_on = _warp_mm(heights_mm, is_on, _THICKEST * small)
        outline = cv2.convexHull(cv2.findNonZero(cv2.dilate(is_on.view(np.uint8), _BLOCK)))
        warp_mm[cv2.fillConvexPoly(np.zeros(small.shape, np.uint8), outline, (1,)) == 0] = _FAR_MM
        gaps_mm = np.abs(_heights_mm(plane, depth, K) - enlarged(warp_mm, step, depth.shape))
        tolerance_mm = _tolerance_mm(gaps_mm[::step, ::step][is_on])
        is_within = (gaps_mm < tolerance_mm).view(np.uint8)
        is_speckle = cv2.medianBlur(is_within, 5).view(bool) & (gaps_mm < 3 * tolerance_mm)
        found |= is_within.view(bool) | is_speckle
    return found


def _large_planes(depth: Depth, K: Camera) -> Iterator[tuple[Plane, Mask]]:
    points, is_left_over = points_of(depth, K), depth > 0
    areas_mm2 = np.square(depth / K[0, 0])
    for _ in range(_MOST_PLANES):
        if areas_mm2[is_left_over].sum() < _LEAST_AREA_MM2:
            return
        plane = fit_plane(points[is_left_over])
        is_on = is_left_over & (np.abs(plane.heights_mm(points)) < _THICKEST * depth)
        is_left_over &= ~is_on
        # Opening takes away the thin lines along which the plane merely cuts other things.
        patches = cv2.morphologyEx(is_on.view(np.uint8), cv2.MORPH_OPEN, _BLOCK, iterations=2)
        labels = cv2.connectedComponents(patches)[1]
        sizes_mm2 = np.bincount(labels.ravel(), (areas_mm2 * patches).ravel())
        is_large = sizes_mm2 > _LEAST_AREA_MM2 / 4
        if sizes_mm2[is_large].sum() > _LEAST_AREA_MM2:
            yield plane, is_large[labels.astype(int)]


def _heights_mm(plane: Plane, depth: Depth, K: Camera) -> Depth:
    a, b, c = (plane.normal @ np.linalg.inv(K)).astype(np.float32)
    rows, columns = (np.arange(side, dtype=np.float32) for side in depth.shape)
    return np.asarray(depth * np.add.outer(b * rows + c, a * columns) + np.float32(plane.distance_mm))


def _warp_mm(heights_mm: Depth, is_on: Mask, slack_mm: Depth) -> tuple[Depth, Mask]:
    """Sensors bend a plane by several millimetres. This is the bend, and the pixels that follow it."""
    for _ in range(5):
        total, share = (cv2.blur(each * is_on, _WARP_PX) for each in (heights_mm, np.ones_like(heights_mm)))
        warp_mm = total / np.maximum(share, np.float32(1e-3))
        is_near = (share > 0.1) & (np.abs(heights_mm - warp_mm) < slack_mm)
        is_on = is_on | cv2.morphologyEx(is_near.view(np.uint8), cv2.MORPH_OPEN, _BLOCK).view(bool)
    return warp_mm, is_on


def _tolerance_mm(heights_mm: np.ndarray) -> float:
    return max(_DEVIATIONS * 1.48 * float(np.median(np.abs(heights_mm))), _THINNEST_MM)
