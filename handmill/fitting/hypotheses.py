"""The minima that compete to explain a hand, and their consensus.

One picture leaves each bone free to point towards the camera or away from it. So the solver descends from
many starts, weighs the minima by their posterior mass, and fits the hand to their average depth.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from handmill.fitting.compiled import CompiledSolver
from handmill.fitting.kernels.records import STATE

_STARTS, _STEPS = 16, 2
_STARTS_3D, _STEPS_3D = 2, 10
_TEMPERATURE = 2.2  # the posterior is too sure of itself, since its prior comes from few people

_CONSENSUS_STEPS = 3
_CONSENSUS_M = 0.005  # how closely the final hand follows the hypotheses' average depth
_CONSENSUS_PRIOR = 0.3  # the hypotheses have felt the prior already
_USUAL_MISFIT = (
    3.0  # of a joint; keypoints that the hypotheses match better than this are followed more closely
)


@dataclass(frozen=True)
class Hypotheses:
    solutions: Shaped[np.ndarray, "hands hypotheses"]
    log_mass: Float[np.ndarray, "hands hypotheses"]

    @cached_property
    def shares(self) -> Float[np.ndarray, "hands hypotheses"]:
        mass = np.exp(self.log_mass - self.log_mass.max(axis=1, keepdims=True))
        return mass / mass.sum(axis=1, keepdims=True)

    @cached_property
    def depths(self) -> Float[np.ndarray, "hands hypotheses 21"]:
        """In metres, from the palm's centre."""
        return np.ascontiguousarray(self.solutions["points"][..., 2])

    def mean(self, values: Float[np.ndarray, "hands hypotheses *value"]) -> Float[np.ndarray, "hands *value"]:
        flat = np.ascontiguousarray(values).reshape(*self.shares.shape, -1)
        return (self.shares[:, None] @ flat).reshape(len(values), *values.shape[2:])

    def best(self, count: int) -> "Hypotheses":
        chosen = np.argsort(-self.log_mass)[:, :count]
        return Hypotheses(_picked(self.solutions, chosen), _picked(self.log_mass, chosen))


def find_hypotheses(
    solver: CompiledSolver,
    targets: Shaped[np.ndarray, " hands"],
    in_3d: bool,
    on_track: Bool[np.ndarray, " hands"],
) -> Hypotheses:
    """Also scales the targets' weights, in place, to the size at which each hand appears."""
    states, components = _starts(solver, targets, _STARTS_3D if in_3d else _STARTS)
    if in_3d:
        states["scale"] = 1
    scale = states["scale"].mean(axis=1, keepdims=True)
    targets["weights"] /= scale**2
    targets["depth_weights"] /= scale**2
    solutions = solver.descend(states, targets, components, _STEPS_3D if in_3d else _STEPS)
    if on_track.any():  # evidence adds up along a track, so it has to be more exact
        solutions[on_track] = solver.descend(solutions[on_track], targets[on_track], components[on_track], 1)
    # Laplace's approximation to the mass around each minimum.
    log_mass = solver.prior.log_peaks[components] - solutions["cost"] / 2 - 8 * np.log(solutions["curvature"])
    return Hypotheses(
        solutions, np.where(np.isfinite(log_mass), log_mass / _TEMPERATURE, -1e30).astype(np.float32)
    )


def _starts(
    solver: CompiledSolver, targets: np.ndarray, count: int
) -> tuple[np.ndarray, Int[np.ndarray, "hands hypotheses"]]:
    """The states that match the targets best, and the components of the prior that they come from."""
    found = solver.find_starts(targets)
    hands, _, sectors = found.shape
    chosen = np.argsort(found["misfit"].reshape(hands, -1))[:, :count]
    starts, components = _picked(found.reshape(hands, -1), chosen), chosen // sectors
    states = np.empty(starts.shape, STATE)
    for name in ("quaternion", "shift", "scale"):
        states[name] = starts[name]
    states["angles"], states["betas"] = (
        solver.components["mean"].take(components, axis=0),
        targets["shape"][:, None],
    )
    return states, components


def consensus(
    solver: CompiledSolver, hypotheses: Hypotheses, targets: np.ndarray, greatest_trust: float
) -> Shaped[np.ndarray, " hands"]:
    """The hand that lies on the keypoints at the hypotheses' average depth."""
    start, final = hypotheses.best(1).solutions, targets.copy()
    scale = hypotheses.mean(hypotheses.solutions["scale"])[:, None]
    final["points"][..., 2], start["shift"][..., 2] = hypotheses.mean(hypotheses.depths) * scale, 0
    final["depth_weights"], final["pose_stiffness"] = (_CONSENSUS_M * scale) ** -2, _CONSENSUS_PRIOR
    final["weights"] *= (_USUAL_MISFIT / np.maximum(joint_misfit(hypotheses, targets), 1e-6)).clip(
        1, greatest_trust
    )[:, None]
    return solver.descend(start, final, np.full(start.shape, solver.prior.broad), _CONSENSUS_STEPS)[:, 0]


def joint_misfit(hypotheses: Hypotheses, targets: np.ndarray) -> Float[np.ndarray, " hands"]:
    return hypotheses.mean(hypotheses.solutions["misfit"]) / np.count_nonzero(targets["weights"], axis=1)


def _picked(values: Shaped[np.ndarray, "hands all"], chosen: Int[np.ndarray, "hands some"]) -> np.ndarray:
    return values.take(chosen + values.shape[1] * np.arange(len(values))[:, None])
