"""A shot's focal length from the camera's own motion. A turn shows it, and travel alone does not."""

import heapq
import math
from dataclasses import replace

import numpy as np

from handmill.camera.adjustment import adjust, focal_sigma, turning_scene
from handmill.camera.scene import Scene
from handmill.camera.tracks import Tracks
from handmill.camera.views import Packed, tracked_size, windows
from handmill.camera.window import BUSY_HEAD, FREE, STILL_HEAD, is_still
from handmill.hand.camera import focal_of_view

_WINDOWS_TRIED = 5
_MAX_SIGMA = 0.025  # of the log; the real error is a few times this
_MIN_MOVED_PX = 2
_MAX_LOSS = 0.8  # of an observation; with more, much of the picture does not move as one scene
_AGREEMENT = 0.15
# A field of view, a prior on the travel, and whether the travel is found before the focal length is let go.
_STARTS = ((100, BUSY_HEAD, True), (75, STILL_HEAD, False), (50, BUSY_HEAD, True))
_CLEARLY_WORSE, _CLEARLY_BETTER = 1.1, 0.95
_NARROWEST_DEG, _WIDEST_DEG = 15, 130


def focal_from_motion(packed: Packed, width: int, height: int) -> float | None:
    """In the frame's pixels; None unless the footage determines it, and the windows with most flow agree."""
    size = tracked_size(width, height)
    moving = (tracks for views in windows(packed) if not is_still(tracks := Tracks.of(views, size)))
    found = (_focal(tracks, max(size)) for tracks in heapq.nlargest(_WINDOWS_TRIED, moving, key=_flow))
    if not (logs := [math.log(each) for each in found if each]):
        return None
    focal_px = math.exp(middle := np.median(logs))
    agree = np.mean(np.abs(np.array(logs) - middle) < _AGREEMENT) > 0.5
    is_a_lens = focal_of_view(_WIDEST_DEG, max(size)) < focal_px < focal_of_view(_NARROWEST_DEG, max(size))
    return focal_px * width / size[0] if agree and is_a_lens else None


def _flow(tracks: Tracks) -> float:
    """High where many features are followed far."""
    return float(np.sqrt(_moved_px(tracks)).sum())


def _moved_px(tracks: Tracks) -> np.ndarray:
    return np.hypot(*tracks.errors_at_rest_px.T)


def _focal(tracks: Tracks, side_px: int) -> float | None:
    """The value must not hang on where the search starts, nor on one half of the features."""
    if np.quantile(_moved_px(tracks), 0.75) < _MIN_MOVED_PX:
        return None
    minima = [_search(tracks, side_px, *start) for start in _STARTS]
    if not (sharp := [scene for scene in minima if focal_sigma(tracks, scene) < _MAX_SIGMA]):
        return None
    best = min(sharp, key=lambda scene: scene.loss(tracks))

    def agrees(other: Scene) -> bool:
        return abs(math.log(other.focal_px / best.focal_px)) < _AGREEMENT

    # Another value must fit clearly worse, or at least not clearly better if two searches outvote it.
    loss, others = best.loss(tracks), [scene.loss(tracks) for scene in minima if not agrees(scene)]
    if min(others, default=math.inf) < loss * (_CLEARLY_WORSE if len(others) > 1 else _CLEARLY_BETTER):
        return None
    if loss > _MAX_LOSS * len(tracks.view):
        return None
    halves = (adjust(tracks.only(tracks.feature % 2 == half), best, free_focal=True) for half in (0, 1))
    return best.focal_px if all(map(agrees, halves)) else None


def _search(tracks: Tracks, side_px: int, fov_deg: float, travel_sigma: float, travel_first: bool) -> Scene:
    scene = replace(turning_scene(tracks, focal_of_view(fov_deg, side_px)), travel_sigma=travel_sigma)
    scene = adjust(tracks, scene, free_focal=not travel_first)
    return adjust(tracks, replace(scene, travel_sigma=FREE), free_focal=True)
