"""The unknowns of a window's bundle adjustment, and their reprojection errors with the derivatives.

A feature is a ray of the view in which it first shows, and an inverse depth.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numba import njit

from handmill.camera.tracks import Pixels, Tracks

NOISE_PX = 0.5
_INLIER_PX = 1.5
_NEAREST = 0.05  # keeps a trial's points in front of the camera

# A Jacobian's columns: a turn and a move of the feature's first view, the same of the observing view, all
# in the world; the focal length's log; and the inverse depth.
OWN_TURN, FOCAL, INVERSE_DEPTH = slice(6, 9), 12, 13
Jacobian = Float[np.ndarray, "observations 2 14"]


@dataclass(frozen=True)
class Scene:
    """The world is the first view's camera. `travel_sigma` is the prior's spread of the centres."""

    focal_px: float
    travel_sigma: float
    world_from_camera: Float[np.ndarray, "views 3 3"]
    centres: Float[np.ndarray, "views 3"]
    inverse_depths: Float[np.ndarray, " features"]

    def points(self, tracks: Tracks) -> Float[np.ndarray, "observations 3"]:
        """Each observation's point in its own view's camera, times its inverse depth."""
        return self._reprojected(tracks, with_jacobian=False)[0]

    def errors_px(self, tracks: Tracks) -> Pixels:
        return self._reprojected(tracks, with_jacobian=False)[1]

    def linearised(self, tracks: Tracks) -> tuple[Pixels, Jacobian]:
        """The errors and their derivatives."""
        return self._reprojected(tracks, with_jacobian=True)[1:]

    def loss(self, tracks: Tracks) -> float:
        return float(losses(self.errors_px(tracks)).sum())

    def inliers(self, tracks: Tracks) -> Bool[np.ndarray, " observations"]:
        return squared(self.errors_px(tracks)) < _INLIER_PX**2

    def _reprojected(self, tracks: Tracks, with_jacobian: bool) -> tuple[np.ndarray, Pixels, Jacobian]:
        count = len(tracks.view)
        out = np.empty((count, 3)), np.empty((count, 2)), np.empty((count * with_jacobian, 2, 14))
        cameras = float(self.focal_px), self.world_from_camera, self.centres
        features = tracks.first_view, tracks.first_xy, self.inverse_depths
        _reproject(*cameras, *features, tracks.view, tracks.feature, tracks.xy, tracks.precision, *out)
        return out


def losses(errors_px: Pixels) -> Float[np.ndarray, " observations"]:
    """Cauchy's loss."""
    return np.log1p(squared(errors_px) / NOISE_PX**2)


def loss_weights(errors_px: Pixels, scale_px: float = NOISE_PX) -> Float[np.ndarray, " observations"]:
    """The weights of the squared errors that have the slope of Cauchy's loss here."""
    return 1 / (scale_px**2 + squared(errors_px))


def squared(errors_px: Pixels) -> Float[np.ndarray, " observations"]:
    return errors_px[:, 0] ** 2 + errors_px[:, 1] ** 2


@njit(nogil=True, cache=True, error_model="numpy")
def _reproject(
    focal_px: float,
    turns: np.ndarray,
    centres: np.ndarray,
    first_view: np.ndarray,
    first_xy: np.ndarray,
    inverse_depths: np.ndarray,
    views: np.ndarray,
    features: np.ndarray,
    xy: np.ndarray,
    precision: np.ndarray,
    points: np.ndarray,
    errors_px: np.ndarray,
    jacobian: np.ndarray,
) -> None:
    for at in range(len(views)):
        view, feature = views[at], features[at]
        first, inverse_depth = first_view[feature], inverse_depths[feature]
        off_axis = _times(
            turns[first], (first_xy[feature, 0] / focal_px, first_xy[feature, 1] / focal_px, 0.0)
        )
        ray, baseline = _plus(off_axis, 1.0, turns[first, :, 2]), _plus(centres[first], -1.0, centres[view])
        in_world = _plus(ray, inverse_depth, baseline)
        x, y, z = _times(turns[view].T, in_world)
        points[at, 0], points[at, 1], points[at, 2] = x, y, (z := max(z, _NEAREST))
        u, v = focal_px * x / z, focal_px * y / z
        for axis in range(2):
            by_u, by_v = precision[at, axis, 0], precision[at, axis, 1]
            errors_px[at, axis] = by_u * (u - xy[at, 0]) + by_v * (v - xy[at, 1])
            if len(jacobian):
                by_zoom, row = by_u * u + by_v * v, jacobian[at, axis]
                by_point = _times(turns[view], (by_u * focal_px / z, by_v * focal_px / z, -by_zoom / z))
                by_first_turn, by_own_turn = _cross(ray, by_point), _cross(by_point, in_world)
                for i in range(3):
                    row[i], row[3 + i] = by_first_turn[i], inverse_depth * by_point[i]
                    row[6 + i], row[9 + i] = by_own_turn[i], -inverse_depth * by_point[i]
                row[FOCAL], row[INVERSE_DEPTH] = by_zoom - _dot(by_point, off_axis), _dot(by_point, baseline)


Vector = tuple[float, float, float] | np.ndarray


@njit
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@njit
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@njit
def _times(matrix: np.ndarray, a: Vector) -> Vector:
    return _dot(matrix[0], a), _dot(matrix[1], a), _dot(matrix[2], a)
