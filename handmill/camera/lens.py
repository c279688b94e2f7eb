"""A shot's focal length from the camera's own motion. A turn shows it, and travel alone does not."""

import heapq
import math
from dataclasses import replace
from itertools import chain

import numpy as np

from handmill.camera.adjustment import Tracks, adjust
from handmill.camera.views import Packed, tracked_size, windows
from handmill.camera.window import REACHES, explained_views, is_still, simplest_scene
from handmill.hand.camera import default_intrinsics, focal_of_view

_WINDOWS_TRIED = 5
_MAX_SIGMA = 0.025  # of the log, were the sightings' errors independent; the real error is a few times this
_AGREEMENT = 0.15
_NARROWEST_DEG, _WIDEST_DEG = 15, 130


def focal_from_motion(packed: Packed, width: int, height: int) -> float | None:
    """In the frame's pixels; None unless the footage determines it, and its liveliest windows agree."""
    size = tracked_size(width, height)
    moving = (tracks for views in windows(packed) if not is_still(tracks := Tracks.of(views, size)))
    guess_px = float(default_intrinsics(*size, may_be_crop=False)[0, 0])
    found = (_focal(tracks, guess_px) for tracks in heapq.nlargest(_WINDOWS_TRIED, moving, key=_liveliness))
    if not (logs := [math.log(each) for each in found if each]):
        return None
    focal_px = math.exp(middle := np.median(logs))
    agree = np.mean(np.abs(np.array(logs) - middle) < _AGREEMENT) > 0.5
    is_a_lens = focal_of_view(_WIDEST_DEG, max(size)) < focal_px < focal_of_view(_NARROWEST_DEG, max(size))
    return focal_px * width / size[0] if agree and is_a_lens else None


def _liveliness(tracks: Tracks) -> float:
    """High where many features are followed far."""
    return float(np.sqrt(np.hypot(*tracks.errors_px(tracks.first_xy[tracks.feature]).T)).sum())


def _focal(tracks: Tracks, guess_px: float) -> float | None:
    """The value must not hang on the prior that holds the camera back, nor on one half of the features."""
    simplest = simplest_scene(tracks, guess_px, free_focal=True)
    free, sigma = adjust(tracks, replace(simplest, reach=REACHES[-1]), free_focal=True)
    if sigma > _MAX_SIGMA or explained_views(tracks, free).mean() < 0.8:
        return None
    halves = (adjust(tracks.only(tracks.feature % 2 == half), simplest, free_focal=True)[0] for half in (0, 1))
    agree = all(abs(math.log(each.focal_px / free.focal_px)) < _AGREEMENT for each in chain([simplest], halves))
    return free.focal_px if agree else None
