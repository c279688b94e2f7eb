"""The filters. Each compares one score with one threshold, and gives a reason."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Shaped

from handmill.detection.description import DetectorInfo
from handmill.settings import Thresholds

NOT_FITTED = "not_fitted"
OVER_CAP = "over_cap"
REJECTED = "rejected_in_review"


@dataclass(frozen=True)
class Filter:
    """`setting` names the threshold, a floor if it starts with min_ and otherwise a ceiling."""

    reason: str
    score: str
    setting: str

    def passes(self, scores: np.ndarray, threshold: float) -> np.ndarray:
        limit = np.float32(threshold)
        return np.asarray(scores >= limit if self.setting.startswith("min_") else scores <= limit)


# In the order in which they are tried: a hand's reason is the first that it fails.
FILTERS = (
    Filter("too_small", "size_px", "min_size_px"),
    Filter("cut_by_edge", "outside", "max_outside"),
    Filter("blurred", "sharpness", "min_sharpness"),
    Filter("low_confidence", "mean_confidence", "min_confidence"),
    Filter("low_joint_confidence", "joint_confidence", "min_joint_confidence"),
    Filter("reprojection_error", "reprojection_error", "max_reprojection_error"),
    Filter("implausible", "implausibility", "max_implausibility"),
    Filter("uncertain", "uncertainty_mm", "max_uncertainty_mm"),
)
REASONS = (NOT_FITTED, *(each.reason for each in FILTERS), OVER_CAP, REJECTED)


def thresholds_for(detector: DetectorInfo, chosen: Thresholds) -> dict[str, float]:
    """The detector's defaults, with the user's choices on top."""
    choices = {name: value for name, value in chosen.only(Thresholds).items() if value is not None}
    return detector.thresholds | choices


def judge(scores: Mapping[str, np.ndarray], thresholds: Mapping[str, float]) -> Shaped[np.ndarray, " hands"]:
    """Each hand's reason to be dropped, or None. `scores` also holds `valid`."""
    reasons = np.full(len(scores["valid"]), None, object)
    for each in reversed(FILTERS):
        if each.setting in thresholds:
            reasons[~each.passes(scores[each.score], thresholds[each.setting])] = each.reason
    reasons[~scores["valid"]] = NOT_FITTED
    return reasons
