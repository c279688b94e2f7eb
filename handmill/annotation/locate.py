"""Finding the hand in a depth frame: it is the free end of the nearest limb."""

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


def find_hand(depth: Depth, K: Camera, near: Point | None = None) -> Point | None:
    """The hand's centre, or None. With `near`, the hand is the limb at that point and not the nearest one."""
    step = max(1, depth.shape[1] // _WIDTH_PX)
    z = cv2.medianBlur(np.ascontiguousarray(depth[::step, ::step]), 3)
    labels = surfaces(z, z > _NEAREST_MM, _JUMP_MM)
    areas_mm2 = np.bincount(labels.ravel(), np.square(z * step / K[0, 0]).ravel())
    areas_mm2[0] = 0
    rows, columns = np.nonzero((areas_mm2 > _LEAST_AREA_MM2)[labels])
    if not len(rows):
        return None
    seed_z = z[rows, columns].min() if near is None else near[2]
    within = np.abs(z[rows, columns] - seed_z) < _LIMB_MM
    rows, columns = rows[within], columns[within]
    points = unproject(np.column_stack([columns, rows]) * step, z[rows, columns], K)
    distances = points[:, 2] if near is None else _distances(points, near)
    if near is not None and distances.min(initial=np.inf) > _FURTHEST_MOVE_MM:
        return None
    seed = distances.argmin()
    reach = _distances(points, points[seed])
    is_limb = (labels[rows, columns] == labels[rows[seed], columns[seed]]) & (reach < _LIMB_MM)
    at_border = (rows % (len(z) - 1) == 0) | (columns % (z.shape[1] - 1) == 0)
    is_exit = at_border | (reach > 0.9 * _LIMB_MM)
    tip = _free_end(points[is_limb], points[is_limb & is_exit], points[seed])
    hand = points[is_limb & (_distances(points, tip) < _HAND_MM)]
    return np.asarray((hand.mean(axis=0) + (hand.min(axis=0) + hand.max(axis=0)) / 2) / 2)


def point_at(depth: Depth, K: Camera, pixel: Float[np.ndarray, "2"]) -> Point | None:
    """The surface at a click, or None where there is no reading nearby."""
    x, y = np.round(pixel).astype(int)
    around = depth[max(y - 3, 0) : max(y + 4, 0), max(x - 3, 0) : max(x + 4, 0)]
    readings = around[around > _NEAREST_MM]
    return unproject(pixel, float(np.quantile(readings, 0.25, method="lower")), K) if len(readings) else None


def _free_end(limb: np.ndarray, exits: np.ndarray, seed: Point) -> Point:
    """The point furthest from where the limb leaves the picture or joins the body."""
    if not len(exits):
        return seed
    limb, exits = limb[:: len(limb) // 1000 + 1], exits[:: len(exits) // 30 + 1]
    return np.asarray(limb[cdist(limb, exits).min(axis=1).argmax()])


def _distances(points: np.ndarray, point: Point) -> np.ndarray:
    return np.asarray(cdist(point[None], points)[0])
