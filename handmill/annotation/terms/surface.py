"""The model's skin against the depth pixels.

Each measured point should lie on the skin, and no skin should lie where the sensor saw through.
"""

import numpy as np
from numba import njit

from handmill.annotation.depth.crop import CROP_PX, MM_PER_PX, Crop
from handmill.annotation.depth.planes import Plane
from handmill.fitting.solver.residuals import (
    KNEE,
    POINT,
    RESIDUAL,
    ROW_SIZE,
    SLOPE,
    PointTerm,
    Rows,
    make_rows,
)
from handmill.fitting.solver.rig import JOINTS, Posed

SIGMA_MM = 3.0
_KNEE = 1.5
_FACET_MM = 5.0  # how far from a vertex its tangent plane stands for the skin
_FACING = 0.2  # the greatest cosine between a visible vertex's normal and the line of sight
_EDGE_PX = 0.7  # the outline lies this far beyond the centres of the hand's pixels
_FREE_MARGIN_MM = 3.0
CONTACT_MM = 12.0  # skin this near to another surface cannot be told from it
_HELD_REACH_MM = 15.0  # by which an object may have shifted in the hand
# The model has no forearm. Points in a cone behind the wrist, or on the way from there to where the arm
# leaves the crop, cost what a fair fit does and pull on nothing.
_MOST_BENT = -0.2  # the cosine of 100 degrees
_ARM_RADIUS_MM, _ARM_SPREAD, _ARM_RESIDUAL = 45.0, 1.5, 0.6


def surface_term(crop: Crop) -> PointTerm:
    """A camera that blurs loses thin things altogether, so its empty space counts for less still."""
    trust = crop.sensor.trust

    def term(posed: Posed) -> Rows:
        measured, free = _rows(posed, crop)
        measured[:, SLOPE.start :] *= trust
        free[:, SLOPE.start :] *= trust**2
        return np.concatenate([measured, free])

    return term


def support_term(support: Plane) -> PointTerm:
    """No skin lies within the table."""

    def term(posed: Posed) -> Rows:
        heights_mm = support.heights_mm(posed.points)
        (sunk,) = np.nonzero(heights_mm < 0)
        return make_rows(sunk, support.normal / SIGMA_MM, heights_mm[sunk] / SIGMA_MM, _KNEE)

    return term


def gaps_mm(posed: Posed, crop: Crop) -> np.ndarray:
    """Each point's distance from the skin, or 0 on the arm or an object; then each stray vertex's."""
    rows = np.concatenate(_rows(posed, crop))
    return np.asarray(rows[:, RESIDUAL] * SIGMA_MM * rows[:, SLOPE].any(axis=1))


def _rows(posed: Posed, crop: Crop) -> tuple[Rows, Rows]:
    straight = posed.transforms[:, 0, 0].copy()
    measured = _measured_rows(
        posed.points, posed.normals, straight, _to_elbow(posed, straight, crop), crop.cloud
    )
    if len(crop.held):
        _leave_to_object(measured, crop.cloud, crop.held @ posed.transforms[:, :3, 0].T + posed.joints[0])
    return measured, _free_space_rows(posed.points, crop.K, crop.nearest, crop.off_hand_px, crop.surroundings)


def _to_elbow(posed: Posed, straight: np.ndarray, crop: Crop) -> np.ndarray:
    """The direction of the forearm that shows, if a wrist can bend so far."""
    if crop.arm_end is None:
        return straight
    direction = crop.arm_end - posed.joints[0]
    direction /= np.sqrt(direction @ direction) + 1e-9
    return direction if direction @ straight > _MOST_BENT else straight


@njit(cache=True, nogil=True, fastmath=True)
def _leave_to_object(rows: Rows, cloud: np.ndarray, held: np.ndarray) -> None:
    """A measured point that is nearer to the held object than to the skin pulls on nothing."""
    for row in np.flatnonzero(rows[:, RESIDUAL] > _ARM_RESIDUAL):
        reach = min(rows[row, RESIDUAL] * SIGMA_MM + _FACET_MM, _HELD_REACH_MM)
        for point in held:
            x, y, z = _offset(cloud, int(row), point)
            if x * x + y * y + z * z < reach * reach:
                rows[row, 1:RESIDUAL], rows[row, RESIDUAL] = 0, _ARM_RESIDUAL
                break


@njit(cache=True, nogil=True, fastmath=True)
def _measured_rows(
    points: np.ndarray, normals: np.ndarray, straight: np.ndarray, to_elbow: np.ndarray, cloud: np.ndarray
) -> Rows:
    rows = np.zeros((cloud.shape[1], ROW_SIZE))
    for row, vertex in enumerate(_nearest_vertices(points, normals, cloud)):
        rows[row, POINT], rows[row, KNEE] = vertex, _KNEE
        from_wrist = _offset(cloud, row, points[0])
        along, across = _split(from_wrist, straight)
        up_arm, off_arm = _split(from_wrist, to_elbow)
        if (along > 0 and across < _ARM_RADIUS_MM + _ARM_SPREAD * along) or (
            up_arm > _ARM_RADIUS_MM / 2 and off_arm < _ARM_RADIUS_MM
        ):
            rows[row, RESIDUAL] = _ARM_RESIDUAL
            continue
        offset, normal = _offset(cloud, row, points[vertex]), normals[vertex]
        height, sideways = _split(offset, normal)
        beyond = max(sideways - _FACET_MM, 0)
        distance = np.sqrt(height**2 + beyond**2) + 1e-9
        for i in range(3):
            gap = height * normal[i] + beyond * (offset[i] - height * normal[i]) / (sideways + 1e-9)
            rows[row, 1 + i] = -gap / distance / SIGMA_MM
        rows[row, RESIDUAL] = distance / SIGMA_MM
    return rows


@njit(cache=True, nogil=True, fastmath=True)
def _nearest_vertices(points: np.ndarray, normals: np.ndarray, cloud: np.ndarray) -> np.ndarray:
    """For each measured point, the nearest vertex that faces the camera."""
    xs, ys, zs = cloud[0], cloud[1], cloud[2]
    least, nearest = np.full(len(xs), 1e30, np.float32), np.full(len(xs), JOINTS, np.int32)
    for vertex in range(JOINTS, len(points)):
        x, y, z = np.float32(points[vertex, 0]), np.float32(points[vertex, 1]), np.float32(points[vertex, 2])
        if normals[vertex, 0] * x + normals[vertex, 1] * y + normals[vertex, 2] * z < _FACING * z:
            for index in range(len(xs)):
                dx, dy, dz = xs[index] - x, ys[index] - y, zs[index] - z
                squared = dx * dx + dy * dy + dz * dz
                nearest[index] = np.int32(vertex) if squared < least[index] else nearest[index]
                least[index] = min(squared, least[index])
    return nearest


@njit(cache=True, nogil=True, error_model="numpy")
def _free_space_rows(
    points: np.ndarray, K: np.ndarray, nearest: np.ndarray, off_hand_px: np.ndarray, surroundings: np.ndarray
) -> Rows:
    """A row for each vertex that lies outside the hand's outline, or in front of its surface."""
    rows, count = np.zeros((len(points), ROW_SIZE)), 0
    for vertex in range(JOINTS, len(points)):
        z = max(points[vertex, 2], 1.0)
        u, v = K[0, 0] * points[vertex, 0] / z + K[0, 2], K[1, 1] * points[vertex, 1] / z + K[1, 2]
        u, v = min(max(u, 0), CROP_PX - 1.01), min(max(v, 0), CROP_PX - 1.01)
        distance, du, dv = _bilinear(off_hand_px, u, v)
        ahead = nearest[int(v + 0.5), int(u + 0.5)] - _FREE_MARGIN_MM - z
        clearance = surroundings[int(v + 0.5), int(u + 0.5)] - CONTACT_MM - z
        if distance > _EDGE_PX and clearance < (distance - _EDGE_PX) * MM_PER_PX:
            if clearance <= 0:
                continue
            slope, gap = (0.0, 0.0, -1.0), clearance
        elif distance > _EDGE_PX:
            x, y = du * K[0, 0] / z * MM_PER_PX, dv * K[1, 1] / z * MM_PER_PX
            slope = x, y, -(x * points[vertex, 0] + y * points[vertex, 1]) / z
            gap = (distance - _EDGE_PX) * MM_PER_PX
        elif 0 < ahead < np.inf:
            slope, gap = (0.0, 0.0, -1.0), ahead
        else:
            continue
        rows[count, POINT], rows[count, RESIDUAL], rows[count, KNEE] = vertex, gap / SIGMA_MM, _KNEE
        for i in range(3):
            rows[count, 1 + i] = slope[i] / SIGMA_MM
        count += 1
    return rows[:count]


@njit(inline="always")
def _bilinear(values: np.ndarray, u: float, v: float) -> tuple[float, float, float]:
    """The value between pixels, and its two slopes."""
    column, row = int(u), int(v)
    a, b, c, d = (
        values[row, column],
        values[row, column + 1],
        values[row + 1, column],
        values[row + 1, column + 1],
    )
    top, bottom = a + (b - a) * (u - column), c + (d - c) * (u - column)
    return top + (bottom - top) * (v - row), (b - a) + (d - c - b + a) * (v - row), bottom - top


@njit(inline="always")
def _offset(cloud: np.ndarray, index: int, origin: np.ndarray) -> tuple[float, float, float]:
    return cloud[0, index] - origin[0], cloud[1, index] - origin[1], cloud[2, index] - origin[2]


@njit(inline="always")
def _split(vector: tuple, axis: np.ndarray) -> tuple[float, float]:
    """A vector's length along a unit axis, and across it."""
    along = vector[0] * axis[0] + vector[1] * axis[1] + vector[2] * axis[2]
    return along, np.sqrt(max(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2 - along**2, 0))
