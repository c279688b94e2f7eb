"""What a few seconds of views show: a camera at rest, or the simplest motion that explains them."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from handmill.camera.adjustment import Scene, Tracks, adjust, turning_scene

# How far the camera may stray, in scene depths: on a tripod, on a still head, on a busy one, and anywhere.
REACHES = (0.0003, 0.003, 0.01, 1.0)
_MIN_GAIN = 0.2
_STILL_PX = 0.75
_MIN_STILL_SHARE = 0.3
_MIN_EXPLAINED_SHARE = 0.5
_MIN_FEATURES = 8


def is_still(tracks: Tracks) -> bool:
    """Whether a good share of each view's features last and never move. The rest may be anything's."""
    count = len(tracks.ids)
    along = tracks.precision[:, 0] / np.linalg.norm(tracks.precision[:, 0], axis=1, keepdims=True)
    moved_px = np.abs(np.einsum("ni,ni->n", along, tracks.xy - tracks.first_xy[tracks.feature]))
    moves = np.bincount(tracks.feature, moved_px > _STILL_PX, count) > 0
    lasts = np.bincount(tracks.feature, minlength=count) >= (len(tracks.timestamps) - 1) / 2
    return bool(_enough(tracks, (lasts & ~moves)[tracks.feature], _MIN_STILL_SHARE).mean() > 0.9)


def simplest_scene(tracks: Tracks, focal_px: float) -> Scene:
    """The camera gets more reach only while that fits much better.

    A free camera would explain the drift of faint features, and things that are moved, by a travel and a turn
    that cancel.
    """
    scene = adjust(tracks, replace(turning_scene(tracks, focal_px), reach=REACHES[0]))[0]
    for reach in REACHES[1:]:
        freer = adjust(tracks, replace(scene, reach=reach))[0]
        gains = freer.misfit(tracks) < (1 - _MIN_GAIN) * scene.misfit(tracks)
        if not gains and explained_views(tracks, scene).all():
            break
        scene = freer
    return scene


def explained_views(tracks: Tracks, scene: Scene) -> Bool[np.ndarray, " steps"]:
    """For each view but the first, whether most of its features are where the scene puts them."""
    return _enough(tracks, scene.explains(tracks), _MIN_EXPLAINED_SHARE)


def _enough(
    tracks: Tracks, chosen: Bool[np.ndarray, " sightings"], share: float
) -> Bool[np.ndarray, " steps"]:
    some, every = (np.bincount(tracks.view, each, len(tracks.timestamps))[1:] for each in (chosen, None))
    return some >= np.maximum(share * every, _MIN_FEATURES)
