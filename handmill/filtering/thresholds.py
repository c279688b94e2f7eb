"""The filters. Each compares one score with one threshold, and gives a reason."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Shaped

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

# docs/curation.md says where each default comes from. benchmarks/curation.py checks the built-in detector's.
_GENERAL = {
    "min_size_px": 32.0,
    "max_outside": 0.05,
    "min_sharpness": 0.2,
    "min_confidence": 0.5,
    "min_joint_confidence": 0.1,
    "max_reprojection_error": 6.5,
    "max_implausibility": 1.5,
    "max_uncertainty_mm": 12.0,
}
_DEFAULTS: dict[str | None, dict[str, float]] = {
    "builtin": _GENERAL | {"min_confidence": 0.86, "min_joint_confidence": 0.5, "max_uncertainty_mm": 10.0},
    "openpose": _GENERAL | {"min_confidence": 0.6, "min_joint_confidence": 0.2},
}


def thresholds_for(detector: str | None, chosen: Thresholds) -> dict[str, float]:
    """The detector's defaults, with the user's choices on top."""
    choices = {name: value for name, value in chosen.only(Thresholds).items() if value is not None}
    return _DEFAULTS.get(detector, _GENERAL) | choices


def judge(scores: Mapping[str, np.ndarray], thresholds: Mapping[str, float]) -> Shaped[np.ndarray, " hands"]:
    """Each hand's reason to be dropped, or None. `scores` also holds `valid`."""
    reasons = np.full(len(scores["valid"]), None, object)
    for each in reversed(FILTERS):
        if each.setting in thresholds:
            reasons[~each.passes(scores[each.score], thresholds[each.setting])] = each.reason
    reasons[~scores["valid"]] = NOT_FITTED
    return reasons
