"""A person's two hands against each other: those that touch are at one depth, and none passes through.

One camera is least sure of how far away each hand is. So the hands only slide along their lines of sight,
which leaves the picture as it is. The slide of each frame is chosen on a grid, by Viterbi's algorithm.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float
from numba import njit
from scipy.spatial.distance import cdist

from handmill.fitting.smoothing import smooth
from handmill.hand.hinges import rest_joints
from handmill.hand.model import HandModel
from handmill.hand.skeleton import BONES

_SLIDES_M = np.linspace(-0.3, 0.3, 121)  # of the right hand, away from the camera, relative to the left
_SPHERE_SPACING_M = 0.012
_DISTANCE_ERROR, _LEAST_ERROR_M = 0.05, 0.03  # of one hand's distance relative to the other's
_SURE_MM, _MOST_GROWTH = 10.0, 2.0  # that error grows with the uncertainty of the pose
_NEAR_M = 0.04
_TOUCH_M, _TOUCH_GAIN = 0.012, 9.0  # a lasting gap of up to three times the error closes
_SKIN_GIVES_M = 0.003
_SLIDE_SPEED_M_S = 0.2
_GRID_NOISE_M = 0.003


def slides(
    model: HandModel,
    joints: Float[np.ndarray, "frames 2 21 3"],
    uncertainty_mm: np.ndarray,
    time_s: np.ndarray,
) -> tuple[Float[np.ndarray, "frames 2 3"], Bool[np.ndarray, " frames"]]:
    """How far to move each hand, and whether they then touch. Absent hands are NaN."""
    centres = joints.mean(axis=2)
    distances = np.linalg.norm(centres, axis=-1)
    is_near = np.linalg.norm(centres[:, 0] - centres[:, 1], axis=-1) < 0.4
    if not is_near.any():
        return np.zeros_like(centres), is_near
    along_bones, radii = _spheres(model)
    clearance = np.full((len(joints), len(_SLIDES_M)), _NEAR_M)
    clearance[is_near] = _clearances(along_bones @ joints[is_near], radii, _SLIDES_M, _NEAR_M)
    error_m = np.fmax(_DISTANCE_ERROR * distances.mean(axis=1), _LEAST_ERROR_M)
    error_m *= np.nan_to_num(uncertainty_mm.max(axis=1) / _SURE_MM).clip(1, _MOST_GROWTH)
    costs = (_SLIDES_M / error_m[:, None]) ** 2 + (np.minimum(clearance, 0) / _SKIN_GIVES_M) ** 4
    costs -= _TOUCH_GAIN * np.exp(-((np.maximum(clearance, 0) / _TOUCH_M) ** 2))
    step_s = np.maximum(np.diff(time_s, prepend=-np.inf), 1e-3)
    chosen = _cheapest_path(costs, _SLIDES_M, _SLIDE_SPEED_M_S * step_s)
    is_touching = clearance[np.arange(len(chosen)), chosen] < _TOUCH_M / 2
    weights = np.where(is_touching, 1, 0.05)[:, None] / _GRID_NOISE_M**2
    ones = np.ones_like(weights)
    slide_m = smooth(_SLIDES_M[chosen, None, None], weights, step_s, ones < 0, ones)
    nearest = np.abs(slide_m[:, 0] - _SLIDES_M).argmin(axis=1)
    overlaps = clearance[np.arange(len(chosen)), nearest] < -2 * _SKIN_GIVES_M
    slide_m[overlaps, 0, 0] = _SLIDES_M[chosen[overlaps]]
    moves_m = (slide_m * [[-0.5], [0.5]]).clip(min=-distances[..., None] / 2)
    return np.nan_to_num(moves_m * centres / distances[..., None]), is_touching


def clearance_m(model: HandModel, joints: Float[np.ndarray, "frames 2 21 3"]) -> Float[np.ndarray, " frames"]:
    """The gap between the two hands' skins, which is negative where they pass through each other."""
    along_bones, radii = _spheres(model)
    return np.array([(cdist(*(along_bones @ pair)) - radii - radii[:, None]).min() for pair in joints])


@lru_cache(maxsize=2)
def _spheres(model: HandModel) -> tuple[Float[np.ndarray, "spheres 21"], Float[np.ndarray, " spheres"]]:
    """The hand as spheres along its bones: centres as mixtures of joints, and radii that meet the skin."""
    rest, each = rest_joints(model)[:, 0], np.eye(21)
    counts = np.ceil(np.linalg.norm(np.diff(rest[BONES], axis=1), axis=(1, 2)) / _SPHERE_SPACING_M).astype(
        int
    )
    mixtures = np.array(
        [
            each[start] + (each[end] - each[start]) * (place + 0.5) / count
            for (start, end), count in zip(BONES, counts, strict=True)
            for place in range(count)
        ]
    )
    return mixtures, cdist(mixtures @ rest, model.v_template).min(axis=1)


@njit(nogil=True, cache=True, fastmath=True)
def _clearances(spheres: np.ndarray, radii: np.ndarray, slides_m: np.ndarray, most_m: float) -> np.ndarray:
    """The narrowest gap between the hands in each frame, after each slide."""
    least = np.full((len(spheres), len(slides_m)), most_m)
    for frame in range(len(spheres)):
        left, right, rays = spheres[frame, 0], spheres[frame, 1], np.zeros((2, 3))
        for side in range(2):
            for sphere in range(len(radii)):
                for axis in range(3):
                    rays[side, axis] += spheres[frame, side, sphere, axis]
            length = np.sqrt(rays[side, 0] ** 2 + rays[side, 1] ** 2 + rays[side, 2] ** 2)
            for axis in range(3):
                rays[side, axis] /= 2 * length
        u, v, w = rays[0, 0] + rays[1, 0], rays[0, 1] + rays[1, 1], rays[0, 2] + rays[1, 2]
        rate = np.sqrt(u * u + v * v + w * w)
        for i in range(len(radii)):
            for j in range(len(radii)):
                x, y, z = right[j, 0] - left[i, 0], right[j, 1] - left[i, 1], right[j, 2] - left[i, 2]
                along, both = (x * u + y * v + z * w) / rate, radii[i] + radii[j]
                across = max(x * x + y * y + z * z - along * along, 0.0)
                if across < (both + most_m) ** 2:
                    for k in range(len(slides_m)):
                        gap = np.sqrt(across + (along + rate * slides_m[k]) ** 2) - both
                        least[frame, k] = min(least[frame, k], gap)
    return least


@njit(nogil=True, cache=True, fastmath={"nsz", "reassoc"})
def _cheapest_path(costs: np.ndarray, places: np.ndarray, usual_move: np.ndarray) -> np.ndarray:
    frames, count = costs.shape
    totals, path = costs.copy(), np.zeros(frames, np.int64)
    for frame in range(1, frames):
        stiffness = usual_move[frame] ** -2
        for to in range(count):
            least = np.inf
            for at in range(count):
                least = min(least, totals[frame - 1, at] + stiffness * (places[to] - places[at]) ** 2)
            totals[frame, to] += least
    for frame in range(frames - 1, -1, -1):
        least, is_last = np.inf, frame == frames - 1
        for at in range(count):
            move = 0.0 if is_last else (places[path[frame + 1]] - places[at]) / usual_move[frame + 1]
            if totals[frame, at] + move**2 < least:
                least, path[frame] = totals[frame, at] + move**2, at
    return path
