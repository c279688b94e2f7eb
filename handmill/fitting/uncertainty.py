"""The expected mean joint error after a similarity alignment, in millimetres."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Shaped

from handmill.detection.description import ErrorModel
from handmill.fitting.hands import Hands
from handmill.fitting.hypotheses import Hypotheses, joint_misfit
from handmill.fitting.motion import Steps, has_neighbour
from handmill.fitting.noise import spread_m
from handmill.hand.skeleton import TIPS

PerHand: TypeAlias = Float[np.ndarray, " hands"]

WRONG_MM = 20.0  # of a hand that is plainly wrong, such as one fitted with the other side
_AMPLE_PX = 200


def posterior_error_mm(hypotheses: Hypotheses, targets: Shaped[np.ndarray, " hands"]) -> PerHand:
    """What the fit alone expects: between the minima, and within them.

    The constants are a regression on noisy, incomplete and detected keypoints of hands with known joints.
    """
    solutions = hypotheses.solutions
    flatness = np.exp(0.6 * (10 - hypotheses.mean(np.log(solutions["curvature"]))))
    strain = 0.185 * joint_misfit(hypotheses, targets) + 0.032 * hypotheses.mean(
        solutions["cost"] - solutions["misfit"]
    )
    return np.sqrt(0.13 * _depth_variance_mm2(hypotheses) + 34 * flatness * (1 + strain))


def modelled_error_mm(
    model: ErrorModel,
    hands: Hands,
    hypotheses: Hypotheses,
    solutions: Shaped[np.ndarray, " hands"],
    step_s: Steps,
) -> PerHand:
    """What a detector's error model expects, or NaN for a hand without spread or visibility.

    `hypotheses` are each frame's own, and `solutions` the final hands.
    """
    return (
        model.base_mm
        * (1000 * spread_m(hands)[:, TIPS, 0].mean(axis=1)) ** model.spread
        * (2 - hands.visibility[:, TIPS].mean(axis=1)) ** model.occlusion
        * (1 + _smallness(hands)) ** model.smallness
        * (1 + _revision_mm(hypotheses, solutions, step_s)) ** model.revision
    )


def with_side_doubt(error_mm: PerHand, hands: Hands) -> PerHand:
    doubt = np.nan_to_num(np.where(hands.is_left, 1 - hands.left_probability, hands.left_probability))
    return error_mm + doubt * np.maximum(WRONG_MM - error_mm, 0)


def _smallness(hands: Hands) -> PerHand:
    """Few pixels do no harm to a hand that is clear, and much to one that the detector doubts."""
    seen = np.where(hands.confidence[..., None] > 0, hands.points, np.nan)
    size_px = (np.nanmax(seen, axis=1) - np.nanmin(seen, axis=1)).max(axis=1)
    return (1 - np.minimum(hands.confidence, 1).mean(axis=1)) * (_AMPLE_PX / size_px) ** 2


def _revision_mm(hypotheses: Hypotheses, solutions: Shaped[np.ndarray, " hands"], step_s: Steps) -> PerHand:
    """How far the neighbouring frames moved the joints in depth. Without any, how far they might have."""
    moved_m = (solutions["points"][..., 2] - hypotheses.mean(hypotheses.depths)).std(axis=1)
    return np.where(has_neighbour(step_s), 1000 * moved_m, np.sqrt(_depth_variance_mm2(hypotheses)))


def _depth_variance_mm2(hypotheses: Hypotheses) -> PerHand:
    apart_mm = 1000 * (hypotheses.depths - hypotheses.mean(hypotheses.depths)[:, None])
    return hypotheses.mean(np.vecdot(apart_mm, apart_mm)) / apart_mm.shape[-1]
