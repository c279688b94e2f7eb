"""The fast solver, from checked hands to parameters."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from handmill.detection.description import Calibration
from handmill.fitting.compiled import CompiledSolver, make_solver
from handmill.fitting.framing import RIGID, Framing, Parameters, frame
from handmill.fitting.hands import HELD, Hands
from handmill.fitting.hypotheses import consensus, find_hypotheses
from handmill.fitting.motion import (
    Steps,
    has_neighbour,
    nearness_to_held,
    smooth_points,
    weigh_over_time,
)
from handmill.fitting.uncertainty import modelled_error_mm, posterior_error_mm, with_side_doubt
from handmill.hand.model import HandModel

_INDEPENDENT_FRAMES = 2  # a track's frames share their errors, so together they count as at most this many
_FOLLOW_M = 0.001  # how closely a hand follows its smoothed points
_FOLLOW_PRIOR, _FOLLOW_STEPS = 0.2, 5
_CORRECTION_WEIGHT = 100


@dataclass(frozen=True)
class FastSolver:
    model: HandModel
    detector: Calibration
    device: str

    def track_shapes(
        self, hands: Hands, counts: Int[np.ndarray, " tracks"]
    ) -> Float[np.ndarray, "tracks 10"]:
        """The shape that each `counts[i]` consecutive hands agree on, from each one's Gaussian posterior."""
        _, targets = frame(hands, self.detector)
        hypotheses = find_hypotheses(self._solver, targets, hands.in_3d, np.ones(len(hands), bool)).best(4)
        factors = np.zeros((*hypotheses.solutions.shape, 10, 10))
        factors[..., *np.tril_indices(10)] = hypotheses.solutions["shape_factor"]
        precision = hypotheses.shares[..., None, None] * factors @ factors.mT
        pull = precision @ hypotheses.solutions["betas"][..., None]
        starts, weight = (
            np.cumsum(counts) - counts,
            np.minimum(_INDEPENDENT_FRAMES / counts, 1)[:, None, None],
        )
        gained = weight * np.add.reduceat(np.nan_to_num(precision.sum(axis=1) - np.eye(10)), starts)
        pull = weight * np.add.reduceat(np.nan_to_num(pull.sum(axis=1)), starts)
        return np.linalg.solve(np.eye(10) + gained, pull)[..., 0]

    def fit(
        self, hands: Hands, betas: Float[np.ndarray, "hands 10"], step_s: Steps
    ) -> tuple[Parameters, Float[np.ndarray, " hands"]]:
        """The parameters, as of right hands, and the uncertainty in mm. `betas` are held unless NaN."""
        framing, targets = frame(hands, self.detector)
        held = np.isfinite(betas).all(axis=1)
        targets["shape"][held], targets["shape_stiffness"][held] = betas[held], RIGID
        hypotheses = own = find_hypotheses(self._solver, targets, hands.in_3d, on_track=held)
        moving = not hands.in_3d and np.isfinite(step_s).any()
        if moving:
            hypotheses = weigh_over_time(hypotheses, step_s)
        if hands.in_3d:
            states = hypotheses.best(1).solutions[:, 0]
        else:
            states = consensus(self._solver, hypotheses, targets, self.detector.greatest_trust)
        if moving:
            states = self._smoothed(framing, states, targets, hands.confidence, step_s)
        states["betas"][held] = betas[held]
        error_mm = posterior_error_mm(hypotheses, targets)
        if self.detector.error_model:
            modelled_mm = modelled_error_mm(self.detector.error_model, hands, own, states, step_s)
            error_mm = np.where(np.isnan(modelled_mm), error_mm, modelled_mm)
        return framing.parameters(self.model, states), with_side_doubt(error_mm, hands)

    def _smoothed(
        self, framing: Framing, states: np.ndarray, targets: np.ndarray, confidence: np.ndarray, step_s: Steps
    ) -> np.ndarray:
        moved, seen, targets = states.copy(), targets["points"], targets.copy()
        framing.retarget(smooth_points(framing.in_camera(states), confidence, step_s), moved, targets)
        targets["points"][confidence >= HELD, :2] = seen[confidence >= HELD, :2]
        weight, nearness = (_FOLLOW_M * moved["scale"][:, None]) ** -2, nearness_to_held(confidence, step_s)
        targets["weights"] = weight * (1 + _CORRECTION_WEIGHT * nearness)
        targets["depth_weights"] = weight / (1 + _CORRECTION_WEIGHT * nearness)
        targets["pose_stiffness"] = _FOLLOW_PRIOR
        broad = np.full((len(states), 1), self._solver.prior.broad)
        moved = self._solver.descend(moved[:, None], targets, broad, _FOLLOW_STEPS)[:, 0]
        return np.where(has_neighbour(step_s), moved, states)

    @property
    def _solver(self) -> CompiledSolver:
        return make_solver(self.model, self.detector, self.device)
