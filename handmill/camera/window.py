"""What a few seconds of views show: a camera at rest, or the simplest motion that explains them."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from handmill.camera.adjustment import adjust, turning_scene
from handmill.camera.scene import Scene, losses
from handmill.camera.tracks import Tracks

# Priors on the camera's travel, by what it is mounted on: standard deviations in scene depths.
TRIPOD, STILL_HEAD, BUSY_HEAD, FREE = 0.0003, 0.003, 0.01, 1.0
MOSTLY = 0.8  # of a window's views
_MIN_GAIN = 0.2
_STILL_PX = 0.75
_MIN_STILL_SHARE = 0.45
_OLD_VIEWS = 10
_MIN_EXPLAINED_SHARE, _CLEAR_SHARE = 0.45, 0.65
_MIN_STILL, _MIN_EXPLAINED = 8, 16
_REGION_PX = 107


def is_still(tracks: Tracks) -> bool:
    """Whether most features stay where they were found, nearly throughout and at the end.

    One that has only just been found proves nothing, and counts against it.
    """
    along = tracks.precision[:, 0] / np.linalg.norm(tracks.precision[:, 0], axis=1, keepdims=True)
    moved_px = np.abs(np.einsum("ni,ni->n", along, tracks.xy - tracks.first_xy[tracks.feature]))
    is_old = tracks.first_view[tracks.feature] <= (tracks.view - _OLD_VIEWS).clip(0)
    still = _enough(tracks, is_old & (moved_px < _STILL_PX), _MIN_STILL_SHARE, _MIN_STILL)
    return bool(still[-1] and still.mean() > MOSTLY)


def simplest_scene(tracks: Tracks, focal_px: float) -> Scene:
    """The camera may travel farther only while that fits much better.

    A free camera would explain the drift of faint features, and things that are moved, by a travel and a turn
    that cancel.
    """
    scene = adjust(tracks, replace(turning_scene(tracks, focal_px), travel_sigma=TRIPOD))
    for travel_sigma in (STILL_HEAD, BUSY_HEAD, FREE):
        freer = adjust(tracks, replace(scene, travel_sigma=travel_sigma))
        gains = freer.loss(tracks) < (1 - _MIN_GAIN) * scene.loss(tracks)
        if not gains and explained_views(tracks, scene).mean() > MOSTLY:
            break
        scene = freer
    return scene


def gain_over_rest(tracks: Tracks, scene: Scene) -> float:
    """How much less an observation's loss is than for a camera at rest, in the view where that is most."""
    gains = losses(tracks.errors_at_rest_px) - losses(scene.errors_px(tracks))
    return float((np.bincount(tracks.view, gains)[1:] / np.bincount(tracks.view)[1:]).max())


def explained_views(tracks: Tracks, scene: Scene) -> Bool[np.ndarray, " steps"]:
    """For each view but the first, whether most of its features are where the scene puts them."""
    return _enough(tracks, scene.inliers(tracks), _MIN_EXPLAINED_SHARE, _MIN_EXPLAINED)


def has_clear_majority(tracks: Tracks, scene: Scene) -> bool:
    """At a bare majority of the features, the scene may be a large thing that is being moved."""
    return bool(_enough(tracks, scene.inliers(tracks), _CLEAR_SHARE, _MIN_EXPLAINED).mean() > 0.6)


def _enough(
    tracks: Tracks, chosen: Bool[np.ndarray, " observations"], share: float, least: int
) -> Bool[np.ndarray, " steps"]:
    """Whether the chosen have this share of each view. Faint or crowded features count for less."""
    weights, views = np.linalg.norm(tracks.precision[:, 0], axis=1), len(tracks.timestamps)
    column, row = (tracks.xy // _REGION_PX).astype(int).T % 8
    region = (tracks.view * 8 + row) * 8 + column
    weights /= np.bincount(region, weights)[region] + 1
    count, some, every = (
        np.bincount(tracks.view, each, views)[1:] for each in (chosen, chosen * weights, weights)
    )
    return (count >= least) & (some >= share * every)
