"""Bundle adjustment of one window: the views' poses, the features' depths, and perhaps the focal length.

Priors hold the inverse depths near 1, and the camera near rest. So a camera that only turns, or barely
travels, is solved as well as one that walks, and the unit of length is the scene's typical depth.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numba import njit
from scipy.spatial.transform import Rotation

from handmill.camera.scene import FOCAL, INVERSE_DEPTH, OWN_TURN, Scene, loss_weights
from handmill.camera.tracks import Tracks

_INVERSE_DEPTH_SIGMA = 0.3
_SPEED_SIGMA = 0.05  # scene depths a second
_STEPS = 25
_ANNEALING_PX = (30, 10, 3, 1, 1, 0.5)


def turning_scene(tracks: Tracks, focal_px: float) -> Scene:
    """A start: each view turned from the one before so as to fit most features, and no travel."""
    last_xy, turns = tracks.first_xy.copy(), [np.eye(3)]
    for view in range(1, len(tracks.timestamps)):
        own = tracks.only(tracks.view == view)
        pair = replace(own, first_view=0 * own.first_view, first_xy=last_xy, view=np.ones_like(own.view))
        turns.append(turns[-1] @ _turn(pair, focal_px))
        last_xy[own.feature] = own.xy
    return _without_travel(tracks, focal_px, np.array(turns))


def _turn(pair: Tracks, focal_px: float) -> Float[np.ndarray, "3 3"]:
    """Of the second of two views."""
    turns = np.array([np.eye(3), np.eye(3)])
    for scale_px in _ANNEALING_PX:
        errors_px, jacobian = _without_travel(pair, focal_px, turns).linearised(pair)
        roots = np.sqrt(loss_weights(errors_px, scale_px))[:, None]
        slope = (jacobian[..., OWN_TURN] * roots[..., None]).reshape(-1, 3)
        turns[1] = cv2.Rodrigues(np.linalg.lstsq(slope, -(errors_px * roots).ravel())[0])[0] @ turns[1]
    return turns[1]


def _without_travel(tracks: Tracks, focal_px: float, turns: Float[np.ndarray, "views 3 3"]) -> Scene:
    return Scene(focal_px, 0, turns, np.zeros((len(turns), 3)), np.ones(len(tracks.first_xy)))


class _NormalEquations(NamedTuple):
    """The cameras' unknowns are each view's turn and move, and last the focal length's log."""

    cameras: Float[np.ndarray, "unknowns unknowns"]
    mixed: Float[np.ndarray, "features unknowns"]
    depths: Float[np.ndarray, " features"]  # a diagonal
    camera_gradient: Float[np.ndarray, " unknowns"]
    depth_gradient: Float[np.ndarray, " features"]

    def reduced(self, damping: float) -> Float[np.ndarray, "unknowns unknowns"]:
        """Schur's complement: the cameras' equations with the depths eliminated."""
        whitened = self.mixed / np.sqrt(self.depths * (1 + damping))[:, None]
        return self.cameras + damping * np.diag(self.cameras.diagonal() + 1) - whitened.T @ whitened

    def steps(self, damping: float, free: slice) -> tuple[np.ndarray, np.ndarray]:
        """Of the cameras, and of the inverse depths."""
        step, depths = np.zeros_like(self.camera_gradient), self.depths * (1 + damping)
        downhill = self.depth_gradient / depths @ self.mixed - self.camera_gradient
        step[free] = np.linalg.solve(self.reduced(damping)[free, free], downhill[free])
        return step, -(self.depth_gradient + self.mixed @ step) / depths


def adjust(tracks: Tracks, scene: Scene, free_focal: bool = False) -> Scene:
    """Levenberg-Marquardt under Cauchy's loss. The first view stays where it is."""
    damping, cost = 1e-4, _cost(tracks, scene)
    for _ in range(_STEPS):
        equations = _normal_equations(tracks, scene)
        while damping < 1e3:
            trial = _stepped(scene, *equations.steps(damping, slice(6, None if free_focal else -1)))
            if (trial_cost := _cost(tracks, trial)) < cost:
                break
            damping *= 10
        else:
            break
        gain, scene, cost, damping = cost - trial_cost, trial, trial_cost, max(damping / 10, 1e-7)
        if gain < 1e-3 * cost:
            break
    return scene


def focal_sigma(tracks: Tracks, scene: Scene) -> float:
    """The standard error of the focal length's log, were the observations' errors independent."""
    information = _normal_equations(tracks, scene).reduced(0)[6:, 6:]
    each = np.eye(len(information))
    return float(np.sqrt(abs(np.linalg.solve(information + 1e-6 * each, each[-1])[-1])))


def _stepped(scene: Scene, step: np.ndarray, depth_step: np.ndarray) -> Scene:
    turns, moves = step[:-1].reshape(-1, 2, 3).swapaxes(0, 1)
    return Scene(
        scene.focal_px * float(np.exp(step[-1].clip(-0.3, 0.3))),
        scene.travel_sigma,
        Rotation.from_rotvec(turns).as_matrix() @ scene.world_from_camera,
        scene.centres + moves,
        (scene.inverse_depths + depth_step).clip(0),
    )


def _rest_prior(tracks: Tracks, scene: Scene) -> Float[np.ndarray, "terms views"]:
    """From the centres to their speeds, and their offsets from their mean, in standard deviations."""
    each, steps_s = np.eye(len(scene.centres)), np.diff(tracks.timestamps).clip(1e-3)
    speeds = np.diff(each, axis=0) / (_SPEED_SIGMA * steps_s[:, None])
    return np.vstack([speeds, (each - each.mean(0)) / scene.travel_sigma])


def _cost(tracks: Tracks, scene: Scene) -> float:
    depths = np.square((scene.inverse_depths - 1) / _INVERSE_DEPTH_SIGMA).sum()
    return float(scene.loss(tracks) + depths + np.square(_rest_prior(tracks, scene) @ scene.centres).sum())


def _normal_equations(tracks: Tracks, scene: Scene) -> _NormalEquations:
    """Half the cost's gradient, and Gauss-Newton's half of its Hessian."""
    unknowns, features = 6 * len(scene.centres) + 1, len(scene.inverse_depths)
    equations = _NormalEquations(
        np.zeros((unknowns, unknowns)),
        np.zeros((features, unknowns)),
        np.full(features, _INVERSE_DEPTH_SIGMA**-2),
        np.zeros(unknowns),
        (scene.inverse_depths - 1) / _INVERSE_DEPTH_SIGMA**2,
    )
    rest = _rest_prior(tracks, scene)
    for moves in (slice(3 + axis, -1, 6) for axis in range(3)):
        equations.cameras[moves, moves] = rest.T @ rest
    equations.camera_gradient[:-1].reshape(-1, 6)[:, 3:] = rest.T @ rest @ scene.centres
    errors_px, jacobian = scene.linearised(tracks)
    observations = tracks.first_view, tracks.view, tracks.feature
    _accumulate(*observations, errors_px, jacobian, loss_weights(errors_px), *equations)
    return equations


@njit(nogil=True, cache=True)
def _accumulate(
    first_view: np.ndarray,
    views: np.ndarray,
    features: np.ndarray,
    errors_px: np.ndarray,
    jacobian: np.ndarray,
    weights: np.ndarray,
    cameras: np.ndarray,
    mixed: np.ndarray,
    depths: np.ndarray,
    camera_gradient: np.ndarray,
    depth_gradient: np.ndarray,
) -> None:
    """An observation's unknowns ascend, so it adds to the lower triangle, which is mirrored in the end."""
    unknowns = np.full(FOCAL + 1, len(cameras) - 1, np.uint32)
    for at in range(len(views)):
        feature, across, along = features[at], jacobian[at, 0], jacobian[at, 1]
        for i in range(6):
            unknowns[i], unknowns[6 + i] = 6 * first_view[feature] + i, 6 * views[at] + i
        for i in range(INVERSE_DEPTH + 1):
            a, b = weights[at] * across[i], weights[at] * along[i]
            with_error = a * errors_px[at, 0] + b * errors_px[at, 1]
            with_depth = a * across[INVERSE_DEPTH] + b * along[INVERSE_DEPTH]
            if i == INVERSE_DEPTH:
                depth_gradient[feature] += with_error
                depths[feature] += with_depth
                continue
            camera_gradient[unknowns[i]] += with_error
            mixed[feature, unknowns[i]] += with_depth
            for j in range(i + 1):
                cameras[unknowns[i], unknowns[j]] += a * across[j] + b * along[j]
    for i in range(len(cameras)):
        for j in range(i):
            cameras[j, i] = cameras[i, j]
