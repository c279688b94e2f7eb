"""The minima that compete to explain a hand, and their consensus.

One picture leaves each bone free to point towards the camera or away from it. So the solver descends from
many starts, weighs the minima by their posterior mass, and fits the hand to their average depth.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, Shaped

from handmill.fitting.kernels.records import STATE
from handmill.fitting.solver import Solver

_ROUNDS = ((16, 2),)  # how many candidates take how many steps
_ROUNDS_3D = ((2, 10),)
_TEMPERATURE = 2.5  # the posterior is too sure of itself, since its prior comes from few people
_DEPTH_TRUST = 1.0
_FINAL_POSE = 0.5
_SECTOR = 0


@dataclass(frozen=True)
class Rivals:
    solutions: Shaped[np.ndarray, "hands candidates"]
    components: Int[np.ndarray, "hands candidates"]
    log_mass: Float[np.ndarray, "hands candidates"]

    @property
    def shares(self) -> Float[np.ndarray, "hands candidates"]:
        mass = np.exp(self.log_mass - self.log_mass.max(axis=1, keepdims=True))
        return mass / mass.sum(axis=1, keepdims=True)

    @property
    def depths(self) -> Float[np.ndarray, "hands candidates 21"]:
        """In metres, about their mean."""
        depths = self.solutions["points"][..., 2]
        return depths - depths.mean(axis=2, keepdims=True)

    def best(self, count: int) -> "Rivals":
        kept = np.arange(len(self.log_mass))[:, None], np.argsort(-self.log_mass, kind="stable")[:, :count]
        return Rivals(self.solutions[kept], self.components[kept], self.log_mass[kept])


def find_rivals(solver: Solver, targets: Shaped[np.ndarray, " hands"], in_3d: bool) -> Rivals:
    """Also scales the targets' weights, in place, to the size at which each hand appears."""
    (count, steps), *later = _ROUNDS_3D if in_3d else _ROUNDS
    states, components = _starts(solver, targets, count)
    if in_3d:
        states["scale"] = 1
    else:
        for weights in (targets["weights"], targets["depth_weights"]):
            weights /= np.square(np.median(states["scale"], axis=1, keepdims=True))
    rivals = descend(solver, states, targets, components, steps)
    for count, steps in later:
        rivals = rivals.best(count)
        rivals = descend(solver, rivals.solutions, targets, rivals.components, steps)
    return rivals


def descend(
    solver: Solver, states: np.ndarray, targets: np.ndarray, components: np.ndarray, steps: int
) -> Rivals:
    """Each minimum's mass is Laplace's approximation."""
    solutions = solver.descend(states, targets, components, steps)
    log_mass = solver.prior.log_peaks[components] - solutions["cost"] / 2 - 8 * np.log(solutions["sharpness"])
    return Rivals(solutions, components, np.where(np.isfinite(log_mass), log_mass / _TEMPERATURE, -1e30))


def _starts(solver: Solver, targets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    found = solver.search(targets)
    hands, _, sectors = found.shape
    misfit = found["misfit"].reshape(hands, -1)
    chosen = np.argsort(misfit)[:, :count]
    starts, components = found.reshape(hands, -1)[np.arange(hands)[:, None], chosen], chosen // sectors
    states = np.zeros(starts.shape, STATE)
    for name in ("quaternion", "shift", "scale"):
        states[name] = starts[name]
    states["betas"] = targets["shape"][:, None]
    states["angles"] = solver.components["mean"][components]
    return states, components


def mean_depth(rivals: Rivals) -> tuple[Float[np.ndarray, "hands 21"], Float[np.ndarray, " hands"]]:
    """The points' expected depth about their centre, in metres, and its variance between the rivals."""
    depth, shares = rivals.depths, rivals.shares[:, None]
    mean = shares @ depth
    return mean[:, 0], (shares @ np.square(depth - mean)).mean(axis=(1, 2))


def agree(solver: Solver, rivals: Rivals, targets: np.ndarray) -> Shaped[np.ndarray, " hands"]:
    """The hand that lies on the keypoints at the rivals' average depth."""
    depth, _ = mean_depth(rivals)
    shares = rivals.shares
    scale = (shares * rivals.solutions["scale"]).sum(axis=1, keepdims=True)
    final = targets.copy()
    final["points"][..., 2] = depth * scale
    final["depth_weights"] = _DEPTH_TRUST / (0.0035 * scale) ** 2
    final["pose_stiffness"] = _FINAL_POSE
    start = rivals.best(1).solutions
    start["shift"][..., 2] = -start["points"][..., 2].mean(axis=-1) * start["scale"]
    broad = np.full(start.shape, len(solver.components) - 1)
    return solver.descend(start, final, broad, 4)[:, 0]
