"""Bundle adjustment of one window: the views' poses, the features' depths, and perhaps the focal length.

A feature is a ray of the view in which it first shows, and an inverse depth. Priors hold the latter near 1,
and the camera near rest. So a camera that only turns, or barely travels, is solved as well as one that walks,
and the unit of length is the scene's typical depth.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg, sparse
from scipy.spatial.transform import Rotation

from handmill.camera.views import View, precision

NOISE_PX = 0.5
_INLIER_PX = 1.5
_DRIFT_PX = 50  # a feature that is followed this far drifts by as much as its noise
_INVERSE_DEPTH_SIGMA = 0.3
_SPEED_SIGMA = 0.05  # scene depths a second
_STEPS = 25


@dataclass(frozen=True)
class Tracks:
    """Each observation of a feature after its first. Pixels are measured from the principal point."""

    timestamps: Float[np.ndarray, " views"]
    ids: Int[np.ndarray, " features"]
    first_view: Int[np.ndarray, " features"]
    first_xy: Float[np.ndarray, "features 2"]
    view: Int[np.ndarray, " observations"]
    feature: Int[np.ndarray, " observations"]
    xy: Float[np.ndarray, "observations 2"]
    precision: Float[np.ndarray, "observations 2 2"]

    @classmethod
    def of(cls, views: list[View], size: tuple[int, int]) -> "Tracks":
        seen = np.concatenate([view.features for view in views])
        view = np.repeat(np.arange(len(views)), [len(view.features) for view in views])
        ids, first, feature = np.unique(seen["id"], return_index=True, return_inverse=True)
        xy, later = seen["xy"] - (np.array(size) - 1) / 2, view > view[first][feature]
        times = np.array([view.timestamp for view in views])
        drift = np.hypot(1, np.hypot(*(xy - xy[first][feature]).T) / _DRIFT_PX)
        weights = precision(seen) / drift[:, None, None]
        return cls(times, ids, view[first], xy[first], view[later], feature[later], xy[later], weights[later])

    def only(self, kept: np.ndarray) -> "Tracks":
        """With these observations alone."""
        return replace(
            self, **{name: getattr(self, name)[kept] for name in ("view", "feature", "xy", "precision")}
        )

    def errors_px(
        self, predicted: Float[np.ndarray, "observations 2"]
    ) -> Float[np.ndarray, "observations 2"]:
        return np.einsum("nij,nj->ni", self.precision, predicted - self.xy)


@dataclass(frozen=True)
class Scene:
    """The world is the first view's camera. `reach` is the prior's standard deviation of the centres."""

    focal_px: float
    reach: float
    world_from_camera: Float[np.ndarray, "views 3 3"]
    centres: Float[np.ndarray, "views 3"]
    inverse_depths: Float[np.ndarray, " features"]

    def rays(self, tracks: Tracks) -> Float[np.ndarray, "features 3"]:
        """In the world, with a depth of 1 in the feature's first view."""
        return np.einsum(
            "nij,nj->ni", self.world_from_camera[tracks.first_view], _rays(tracks.first_xy, self.focal_px)
        )

    def seen(self, tracks: Tracks) -> Float[np.ndarray, "observations 3"]:
        """Each observation's point in its own view's camera, times its inverse depth."""
        baseline = self.centres[tracks.first_view[tracks.feature]] - self.centres[tracks.view]
        points = self.rays(tracks)[tracks.feature] + self.inverse_depths[tracks.feature, None] * baseline
        points = np.einsum("nji,nj->ni", self.world_from_camera[tracks.view], points)
        points[:, 2] = points[:, 2].clip(0.05)
        return points

    def errors_px(self, tracks: Tracks) -> Float[np.ndarray, "observations 2"]:
        points = self.seen(tracks)
        return tracks.errors_px(self.focal_px * points[:, :2] / points[:, 2:])

    def misfit(self, tracks: Tracks) -> float:
        return float(losses(self.errors_px(tracks)).sum())

    def explains(self, tracks: Tracks) -> Bool[np.ndarray, " observations"]:
        return np.hypot(*self.errors_px(tracks).T) < _INLIER_PX


def losses(errors_px: Float[np.ndarray, "observations 2"]) -> Float[np.ndarray, " observations"]:
    """Cauchy's loss."""
    return np.log1p(np.square(errors_px / NOISE_PX).sum(1))


def turning_scene(tracks: Tracks, focal_px: float) -> Scene:
    """A start: each view turned from the one before so as to fit most features, and no travel."""
    last_xy, turns = tracks.first_xy.copy(), [np.eye(3)]
    for view in range(1, len(tracks.timestamps)):
        own = tracks.only(tracks.view == view)
        rays, turn = _rays(last_xy[own.feature], focal_px), np.eye(3)
        for scale_px in (30, 10, 3, 1, 1, 0.5):
            points = rays @ turn
            errors = own.errors_px(focal_px * points[:, :2] / points[:, 2:])
            weights = 1 / np.sqrt(1 + np.square(errors).sum(1) / scale_px**2)
            slope = own.precision @ _projection(points, focal_px) @ _cross(points) * weights[:, None, None]
            step = np.linalg.lstsq(slope.reshape(-1, 3), -(errors * weights[:, None]).ravel())[0]
            turn = turn @ Rotation.from_rotvec(step).as_matrix()
        turns.append(turns[-1] @ turn)
        last_xy[own.feature] = own.xy
    return Scene(focal_px, 0, np.array(turns), np.zeros((len(turns), 3)), np.ones(len(last_xy)))


def adjust(tracks: Tracks, scene: Scene, free_focal: bool = False) -> tuple[Scene, float]:
    """Levenberg-Marquardt under Cauchy's loss. Also gives the standard error of the focal length's log."""
    damping, cost, count = 1e-4, _cost(tracks, scene), 6 * len(scene.centres) + 1
    free = slice(6, count if free_focal else count - 1)
    for _ in range(_STEPS):
        cameras, mixed, depths, camera_slope, depth_slope = _normal_equations(tracks, scene)
        while damping < 1e3:
            scaled = mixed / (depths * (1 + damping))
            reduced = (cameras + damping * np.diag(cameras.diagonal() + 1) - scaled @ mixed.T)[free, free]
            step = np.zeros(count)
            step[free] = linalg.lu_solve(
                linalg.lu_factor(reduced), (scaled @ depth_slope - camera_slope)[free]
            )
            trial = _stepped(scene, step, -(depth_slope + step @ mixed) / (depths * (1 + damping)))
            if (trial_cost := _cost(tracks, trial)) < cost:
                break
            damping *= 10
        else:
            break
        gain, scene, cost, damping = cost - trial_cost, trial, trial_cost, max(damping / 10, 1e-7)
        if gain < 1e-3 * cost:
            break
    if not free_focal:
        return scene, 0
    information = (cameras - mixed / depths @ mixed.T)[free, free]
    return scene, float(np.sqrt(abs(np.linalg.inv(information + 1e-6 * np.eye(count - 6))[-1, -1])))


def _stepped(scene: Scene, step: np.ndarray, depth_step: np.ndarray) -> Scene:
    turns, moves = step[:-1].reshape(-1, 2, 3).swapaxes(0, 1)
    return Scene(
        scene.focal_px * float(np.exp(step[-1].clip(-0.3, 0.3))),
        scene.reach,
        Rotation.from_rotvec(turns).as_matrix() @ scene.world_from_camera,
        scene.centres + moves,
        (scene.inverse_depths + depth_step).clip(0),
    )


def _rest_prior(tracks: Tracks, scene: Scene) -> Float[np.ndarray, "terms views"]:
    """From the centres to their speeds, and their offsets from their mean, in standard deviations."""
    each, steps_s = np.eye(len(scene.centres)), np.diff(tracks.timestamps).clip(1e-3)
    return np.vstack(
        [np.diff(each, axis=0) / (_SPEED_SIGMA * steps_s[:, None]), (each - each.mean(0)) / scene.reach]
    )


def _cost(tracks: Tracks, scene: Scene) -> float:
    depths = np.square((scene.inverse_depths - 1) / _INVERSE_DEPTH_SIGMA).sum()
    return float(scene.misfit(tracks) + depths + np.square(_rest_prior(tracks, scene) @ scene.centres).sum())


def _normal_equations(tracks: Tracks, scene: Scene) -> tuple[np.ndarray, ...]:
    """The Hessian's blocks for cameras, cameras by depths, and depths (a diagonal); then the two gradients.

    The cameras' unknowns are each view's turn and move, in the world, and last the focal length's log.
    """
    view, first, count = tracks.view, tracks.first_view[tracks.feature], 6 * len(scene.centres) + 1
    points, errors = scene.seen(tracks), scene.errors_px(tracks) / NOISE_PX
    weights = 1 / np.sqrt(1 + np.square(errors).sum(1))
    whitened = tracks.precision * (weights / NOISE_PX)[:, None, None]
    by_point = whitened @ _projection(points, scene.focal_px) @ scene.world_from_camera[view].mT
    rays, inverse_depths = scene.rays(tracks)[tracks.feature], scene.inverse_depths[tracks.feature, None]
    baseline = scene.centres[first] - scene.centres[view]
    by_move = by_point * inverse_depths[..., None]
    by_focal = whitened @ (scene.focal_px * points[:, :2] / points[:, 2:])[..., None]
    by_focal -= by_point @ (rays - scene.world_from_camera[first, :, 2])[..., None]
    own = [by_point @ _cross(rays + inverse_depths * baseline), -by_move]
    blocks = [*own, -by_point @ _cross(rays), by_move, by_focal, by_point @ baseline[..., None]]
    six = np.arange(6)
    last = np.full_like(view, count - 1)
    columns = np.column_stack(
        [6 * view[:, None] + six, 6 * first[:, None] + six, last, count + tracks.feature]
    )
    values = np.concatenate(blocks, -1).ravel()
    jacobian = sparse.csr_array(
        (values, columns.repeat(2, 0).ravel(), np.arange(0, len(values) + 1, 14)),
        (2 * len(view), count + len(tracks.ids)),
    )
    hessian, slope = jacobian.T @ jacobian, jacobian.T @ (errors * weights[:, None]).ravel()
    top = hessian[:, :count].toarray().T
    rest, moves = _rest_prior(tracks, scene), np.flatnonzero(np.arange(count - 1) % 6 >= 3)
    top[np.ix_(moves, moves)] += np.kron(rest.T @ rest, np.eye(3))
    slope[moves] += (rest.T @ rest @ scene.centres).ravel()
    depths = hessian.diagonal()[count:] + _INVERSE_DEPTH_SIGMA**-2
    depth_slope = slope[count:] + (scene.inverse_depths - 1) / _INVERSE_DEPTH_SIGMA**2
    return top[:, :count], top[:, count:], depths, slope[:count], depth_slope


def _rays(xy: Float[np.ndarray, "n 2"], focal_px: float) -> Float[np.ndarray, "n 3"]:
    return np.column_stack([xy / focal_px, np.ones(len(xy))])


def _projection(points: Float[np.ndarray, "n 3"], focal_px: float) -> Float[np.ndarray, "n 2 3"]:
    """The derivative of a point's pixel."""
    slope = np.zeros((len(points), 2, 3))
    slope[:, 0, 0] = slope[:, 1, 1] = 1
    slope[:, :, 2] = -points[:, :2] / points[:, 2:]
    return slope * (focal_px / points[:, 2, None, None])


def _cross(vectors: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3 3"]:
    """The matrices that take u to the vector's cross product with u."""
    return np.cross(np.eye(3), vectors[:, None])
