"""The metres in a scene's unit of length. Only the hands have a known size, so they are the ruler."""

import numpy as np
from jaxtyping import Float

from handmill.camera.scene import Scene
from handmill.camera.tracks import Tracks

Palms = Float[np.ndarray, "views hands 3"]

_APART_VIEWS = 5
_MIN_TRAVEL_M = 0.03
_RESTING_SHARE = 0.2  # of the camera's travel, which a hand may move and still count as at rest
_MIN_RESTS = 8
_NEARBY_M = 0.25
_MAX_ROUGH_TRAVEL_M = 0.12


def metres_per_unit(tracks: Tracks, scene: Scene, palms: Palms) -> float:
    """From a hand at rest; else roughly, if the travel is too short for that to matter; else NaN."""
    least = _nearest_surface(tracks, scene, palms)
    if (scale := _resting_hands(scene, palms)) > 0.6 * least:
        return scale
    return least if least * np.linalg.norm(scene.centres, axis=1).max() < _MAX_ROUGH_TRAVEL_M else np.nan


def _resting_hands(scene: Scene, palms: Palms) -> float:
    """A hand at rest seems to move against the camera's travel, and by as many metres."""
    offsets = np.einsum("vij,vhj->vhi", scene.world_from_camera, palms)
    seeming = offsets[:-_APART_VIEWS] - offsets[_APART_VIEWS:]
    travel = np.broadcast_to(
        (scene.centres[_APART_VIEWS:] - scene.centres[:-_APART_VIEWS])[:, None], seeming.shape
    )
    lengths_m = np.linalg.norm(seeming, axis=-1)
    far = (lengths_m > _MIN_TRAVEL_M) & travel.any(-1)
    seeming, travel, lengths_m = seeming[far], travel[far], lengths_m[far]
    if len(seeming) < _MIN_RESTS:
        return np.nan
    scales = (seeming * travel).sum(1) / np.square(travel).sum(1)
    rests = np.linalg.norm(seeming - scales[:, None, None] * travel, axis=-1) < _RESTING_SHARE * lengths_m
    best = rests[rests.sum(1).argmax()]
    # A hand that moves agrees with some scale now and then, but not for a third of the time.
    return float(np.median(scales[best])) if best.sum() >= max(_MIN_RESTS, len(best) / 3) else np.nan


def _nearest_surface(tracks: Tracks, scene: Scene, palms: Palms) -> float:
    """The scale at which the nearest features around the hands are at the hands' depth.

    That holds for work at a table. Features that really lie farther back make it too small.
    """
    points, scales = scene.points(tracks), []
    inverse_depths = scene.inverse_depths[tracks.feature] / points[:, 2]
    for view, hand in np.argwhere(np.isfinite(palms[..., 2])):
        palm, own = palms[view, hand], tracks.view == view
        apart_m = np.linalg.norm(points[own] / points[own, 2:] * palm[2] - palm, axis=1)
        if len(apart_m):
            near = apart_m <= max(_NEARBY_M, np.quantile(apart_m, 0.2))
            scales.append(palm[2] * np.quantile(inverse_depths[own][near], 0.8))
    return float(np.median(scales)) if scales else np.nan
