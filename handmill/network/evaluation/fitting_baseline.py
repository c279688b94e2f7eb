"""The other side of the paper's table 4: the detector and the fit, as `collect` runs them on a photo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from handmill.detection.catalogue import BUILTIN
from handmill.filtering.thresholds import judge, thresholds_for
from handmill.hand.model import HandModel
from handmill.media.frame import Frame
from handmill.network.evaluation.ground_truth import LabelledHand
from handmill.network.evaluation.metrics import distances
from handmill.network.predictor import detect_in_photo
from handmill.network.settings import Loading
from handmill.settings import Thresholds
from handmill.stages.fit import FitHands, with_fit
from handmill.storage.schema import SCORES, to_numpy

_FARTHEST = 0.5  # mean distance, in hand sizes, at which a fitted hand still counts as the labelled one


class FittedHand(NamedTuple):
    """`is_kept` says whether it passes the default filters."""

    mesh_px: Float[np.ndarray, "778 3"]
    is_left: bool
    is_kept: bool


def fitted_hands(
    photo: Frame, labelled: Sequence[LabelledHand], model: HandModel, settings: Loading
) -> dict[int, FittedHand]:
    """For those of the labelled hands that the detector finds, by their position."""
    if not len(detections := detect_in_photo(photo, settings)):
        return {}
    fit = FitHands(calibration=BUILTIN.calibration, model=model.path, device=settings.device).solve(
        detections
    )
    hands = with_fit(detections, fit)
    scores = {name: to_numpy(hands, name) for name in (*SCORES, "valid")}
    reasons = judge(scores, thresholds_for(BUILTIN, Thresholds()))
    gaps = np.fmin([_gaps(hand, fit.joints_2d) for hand in labelled], _FARTHEST)
    return {
        int(label): FittedHand(fit.vertices[row], bool(fit.is_left[row]), reasons[row] is None)
        for label, row in zip(*linear_sum_assignment(gaps), strict=True)
        if gaps[label, row] < _FARTHEST
    }


def _gaps(hand: LabelledHand, joints_2d: Float[np.ndarray, "fits 21 2"]) -> Float[np.ndarray, " fits"]:
    [truth] = hand.truth.joints_2d
    gaps_px = distances(joints_2d, truth)[:, ~np.isnan(truth[:, 0])].mean(axis=1)
    return gaps_px / max(np.ptp(hand.labelled_px, axis=0).max(), 1)
