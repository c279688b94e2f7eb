"""The fast solver, from checked hands to parameters."""

import numpy as np
from jaxtyping import Float

from handmill.fitting.detectors import DetectorProfile
from handmill.fitting.framing import Parameters, frame
from handmill.fitting.hands import Hands
from handmill.fitting.rivals import agree, find_rivals, mean_depth
from handmill.fitting.solver import make_solver
from handmill.hand.model import HandModel


def fit_fast(
    model: HandModel, hands: Hands, detector: DetectorProfile, device: str
) -> tuple[Parameters, Float[np.ndarray, " hands"]]:
    """The parameters of the hands, as right hands, and their uncertainty in millimetres."""
    solver = make_solver(model, detector, device)
    framing, targets = frame(hands, detector)
    rivals = find_rivals(solver, targets, hands.in_3d)
    states = rivals.best(1).solutions[:, 0] if hands.in_3d else agree(solver, rivals, targets)
    return framing.parameters(model, states), 1000 * np.sqrt(mean_depth(rivals)[1])
