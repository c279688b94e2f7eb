"""Whether a solved frame may be written."""

import numpy as np
from jaxtyping import Float

from handmill.annotation.depth.crop import Crop, sample
from handmill.annotation.outcome import Outcome
from handmill.annotation.terms.marks import MarkTerm
from handmill.annotation.terms.surface import gaps_mm
from handmill.fitting.solver.rig import Posed
from handmill.hand.camera import project

_MOST_OUTLIERS, _LEAST_SEEN = 0.1, 0.6
_OUTLIER_MM, _MISSED_MM = 7.5, 12.0


def left_over(posed: Posed, crop: Crop) -> Float[np.ndarray, "points 3"]:
    """The measured points that are far from the skin, in the terms of `Crop.held`."""
    points = crop.cloud.T[_is_far(posed, crop)[: crop.cloud.shape[1]]]
    return np.asarray((points - posed.joints[0]) @ posed.transforms[:, :3, 0])


def outlier_share(posed: Posed, crop: Crop) -> float:
    """The points and vertices that are far from any match, as a share of the measured points."""
    return float(np.count_nonzero(_is_far(posed, crop)) / crop.cloud.shape[1])


def _is_far(posed: Posed, crop: Crop) -> np.ndarray:
    return np.asarray(gaps_mm(posed, crop) > _OUTLIER_MM / np.sqrt(crop.sensor.trust))


def outcome(posed: Posed, crop: Crop) -> Outcome:
    """Whether the thing in the crop is a hand in this pose: it leaves little over, and most of it shows."""
    if np.isfinite(sample(crop.nearest, project(posed.points, crop.K))).mean() < _LEAST_SEEN:
        return Outcome.UNSEEN
    is_explained = outlier_share(posed, crop) < _MOST_OUTLIERS / np.sqrt(crop.sensor.trust)
    return Outcome.LABELLED if is_explained else Outcome.UNEXPLAINED


def meets(marks: MarkTerm, posed: Posed, crop: Crop) -> bool:
    """Whether each joint is at its mark, and on the hand. A wrong visibility or order is borne."""
    return bool(marks.misses_mm(posed.joints).max() < _MISSED_MM / crop.sensor.trust)
