"""A shot's focal length from the camera's own motion. A turn shows it, and travel alone does not."""

import heapq
import math
from dataclasses import replace

import numpy as np

from handmill.camera.adjustment import Tracks, adjust, turning_scene
from handmill.camera.views import Packed, tracked_size, windows
from handmill.camera.window import REACHES, explained_views, is_still
from handmill.hand.camera import focal_of_view

_WINDOWS_TRIED = 5
_MAX_SIGMA = 0.025  # of the log, were the sightings' errors independent; the real error is a few times this
_AGREEMENT = 0.15
_STARTS_DEG = (100, 60)
_CLEARLY_WORSE = 1.05
_NARROWEST_DEG, _WIDEST_DEG = 15, 130


def focal_from_motion(packed: Packed, width: int, height: int) -> float | None:
    """In the frame's pixels; None unless the footage determines it, and its liveliest windows agree."""
    size = tracked_size(width, height)
    moving = (tracks for views in windows(packed) if not is_still(tracks := Tracks.of(views, size)))
    found = (_focal(tracks, max(size)) for tracks in heapq.nlargest(_WINDOWS_TRIED, moving, key=_liveliness))
    if not (logs := [math.log(each) for each in found if each]):
        return None
    focal_px = math.exp(middle := np.median(logs))
    agree = np.mean(np.abs(np.array(logs) - middle) < _AGREEMENT) > 0.5
    is_a_lens = focal_of_view(_WIDEST_DEG, max(size)) < focal_px < focal_of_view(_NARROWEST_DEG, max(size))
    return focal_px * width / size[0] if agree and is_a_lens else None


def _liveliness(tracks: Tracks) -> float:
    """High where many features are followed far."""
    return float(np.sqrt(np.hypot(*tracks.errors_px(tracks.first_xy[tracks.feature]).T)).sum())


def _focal(tracks: Tracks, side_px: int) -> float | None:
    """The value must not hang on where the search starts, nor on one half of the features."""
    starts = (
        replace(turning_scene(tracks, focal_of_view(fov, side_px)), reach=REACHES[2]) for fov in _STARTS_DEG
    )
    held = (adjust(tracks, adjust(tracks, start)[0], free_focal=True)[0] for start in starts)
    ends = [adjust(tracks, replace(each, reach=REACHES[-1]), free_focal=True) for each in held]
    (best, sigma), (other, _) = sorted(ends, key=lambda end: end[0].misfit(tracks))
    if sigma > _MAX_SIGMA or explained_views(tracks, best).mean() < 0.8:
        return None
    rivals = [adjust(tracks.only(tracks.feature % 2 == half), best, free_focal=True)[0] for half in (0, 1)]
    if other.misfit(tracks) < _CLEARLY_WORSE * best.misfit(tracks):
        rivals.append(other)
    agree = all(abs(math.log(each.focal_px / best.focal_px)) < _AGREEMENT for each in rivals)
    return best.focal_px if agree else None
