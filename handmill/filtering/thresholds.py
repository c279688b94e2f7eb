"""The filters. Each compares one score with one threshold, and gives a reason."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Shaped, UInt8

from handmill.detection.description import DetectorInfo
from handmill.settings import Thresholds

NOT_FITTED = "not_fitted"
OVER_CAP = "over_cap"
REJECTED = "rejected_in_review"
# States of a source that drop all of its hands, whatever their verdicts.
WITHHELD = ("replaced", "excluded")


@dataclass(frozen=True)
class Threshold:
    """`setting` names the threshold, a floor if it starts with min_ and otherwise a ceiling."""

    reason: str
    score: str
    setting: str

    def passes(self, scores: np.ndarray, threshold: float) -> np.ndarray:
        limit = np.float32(threshold)
        return np.asarray(scores >= limit if self.setting.startswith("min_") else scores <= limit)


# In the order in which they are tried: a hand's reason is the first that it fails.
FILTERS = (
    Threshold("too_small", "size_px", "min_size_px"),
    Threshold("cut_by_edge", "outside", "max_outside"),
    Threshold("blurred", "sharpness", "min_sharpness"),
    Threshold("low_confidence", "mean_confidence", "min_confidence"),
    Threshold("low_joint_confidence", "joint_confidence", "min_joint_confidence"),
    Threshold("reprojection_error", "reprojection_error", "max_reprojection_error"),
    Threshold("implausible", "implausibility", "max_implausibility"),
    Threshold("uncertain", "uncertainty_mm", "max_uncertainty_mm"),
)
REASONS = (NOT_FITTED, *(each.reason for each in FILTERS), OVER_CAP, REJECTED, *WITHHELD)
# Arrays hold a reason, or a person's verdict, as its place in one of these.
REASON_CODES = (None, *REASONS)
VERDICT_CODES = (None, "accept", "reject")
Codes = UInt8[np.ndarray, " hands"]


def thresholds_for(detector: DetectorInfo, chosen: Thresholds) -> dict[str, float]:
    """The detector's defaults, with the user's choices on top."""
    choices = {name: value for name, value in chosen.only(Thresholds).items() if value is not None}
    return detector.thresholds | choices


def first_failed(scores: Mapping[str, np.ndarray], thresholds: Mapping[str, float]) -> Codes:
    """Each hand's reason to be dropped, or 0. `scores` also holds `valid`."""
    reasons = np.zeros(len(scores["valid"]), np.uint8)
    for each in reversed(FILTERS):
        if each.setting in thresholds:
            passes = each.passes(scores[each.score], thresholds[each.setting])
            reasons[~passes] = REASON_CODES.index(each.reason)
    reasons[~scores["valid"]] = REASON_CODES.index(NOT_FITTED)
    return reasons


def judge(scores: Mapping[str, np.ndarray], thresholds: Mapping[str, float]) -> Shaped[np.ndarray, " hands"]:
    """The same reasons by name, or None."""
    return np.array(REASON_CODES, object)[first_failed(scores, thresholds)]


def after_review(reasons: Codes, verdicts: Codes, has_fit: Bool[np.ndarray, " hands"]) -> Codes:
    """Why each hand is dropped in the end, or 0 if it is kept: a person's verdict overrides the filters."""
    is_accepted = (
        has_fit & (reasons < REASON_CODES.index(WITHHELD[0])) & (verdicts == VERDICT_CODES.index("accept"))
    )
    is_rejected = verdicts == VERDICT_CODES.index("reject")
    return np.where(is_rejected, np.uint8(REASON_CODES.index(REJECTED)), reasons * ~is_accepted)
