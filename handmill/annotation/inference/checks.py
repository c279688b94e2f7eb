"""Whether a solved frame may be written."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from handmill.annotation.depth.crop import Crop, sample
from handmill.annotation.outcome import Outcome
from handmill.annotation.terms.marks import MarkTerm
from handmill.annotation.terms.surface import gaps_mm
from handmill.fitting.solver.rig import Posed
from handmill.hand.camera import project

_MOST_OUTLIERS, _LEAST_SEEN = 0.1, 0.6
_LEAST_HELD, _MOST_HELD = 0.03, 0.6  # of the measured points
_ROUGHEST, _FINEST_MM = 1.9, 0.9
_ON_HAND_MM = 12
_OUTLIER_MM, _MISSED_MM = 7.5, 12.0


def held_points(posed: Posed, crop: Crop) -> Float[np.ndarray, "points 3"]:
    """What a marked hand leaves over, as `Crop.held`, if enough stands out from the skin to be an object."""
    gaps = gaps_mm(posed, replace(crop, held=crop.held[:0]))[: crop.cloud.shape[1]]
    is_object = np.mean(gaps > 2 * _OUTLIER_MM) > _LEAST_HELD and np.mean(gaps > _OUTLIER_MM) < _MOST_HELD
    points = crop.cloud.T[_is_far(gaps, crop) & is_object]
    return np.asarray((points - posed.joints[0]) @ posed.transforms[:, :3, 0])


def roughness_mm(posed: Posed, crop: Crop) -> float:
    """The median gap between the skin and the measured points on it."""
    gaps = gaps_mm(posed, crop)[: crop.cloud.shape[1]]
    gaps = gaps[(gaps > 0) & (gaps < _ON_HAND_MM)]
    return float(np.median(gaps)) if len(gaps) else _ON_HAND_MM


def outlier_share(posed: Posed, crop: Crop) -> float:
    """The points and vertices that are far from any match, as a share of the measured points.

    A camera that blurs sees through thin fingers, so there a stray vertex counts for less.
    """
    is_far, count = _is_far(gaps_mm(posed, crop), crop), crop.cloud.shape[1]
    return float((is_far[:count].sum() + crop.sensor.trust * is_far[count:].sum()) / count)


def _is_far(gaps: np.ndarray, crop: Crop) -> np.ndarray:
    return np.asarray(gaps > _OUTLIER_MM / np.sqrt(crop.sensor.trust))


def outcome(posed: Posed, crop: Crop) -> Outcome:
    """Whether the thing in the crop is a hand in this pose: it leaves little over, and most of it shows."""
    if np.isfinite(sample(crop.nearest, project(posed.points, crop.K))).mean() < _LEAST_SEEN:
        return Outcome.UNSEEN
    slack, usual_mm = 1 / np.sqrt(crop.sensor.trust), crop.sensor.roughness_mm
    # Closed fingers can cover a face, but they fit it worse than they fit the hand in other frames.
    is_smooth = usual_mm is None or roughness_mm(posed, crop) < slack * _ROUGHEST * max(usual_mm, _FINEST_MM)
    is_explained = is_smooth and outlier_share(posed, crop) < slack * _MOST_OUTLIERS
    return Outcome.LABELLED if is_explained else Outcome.UNEXPLAINED


def meets(marks: MarkTerm, posed: Posed, crop: Crop) -> bool:
    """Whether each joint is at its mark, and on the hand. A wrong visibility or order is borne."""
    return bool(marks.misses_mm(posed.joints).max() < _MISSED_MM / crop.sensor.trust)
