"""A solution in the hand model's own parameters, which have no room for a personal skeleton or skin."""

import numpy as np
from jaxtyping import Float

from handmill.annotation.project import Solution
from handmill.fitting.framing import Parameters
from handmill.fitting.solver.descent import descend
from handmill.fitting.solver.residuals import Term, position_term
from handmill.fitting.solver.rig import ANGLES, ROTATION, WRIST, Pose, Rig
from handmill.fitting.solver.shape import MOST_FRAMES, learn_shape
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import HandModel

_SIGMA_MM, _KNEE = 0.4, 30


class Mesher:
    """One set of betas serves the whole sequence: those that come closest to the person's skeleton."""

    def __init__(self, model: HandModel, solution: Solution) -> None:
        self._personal = Rig(model, solution.shape)
        poses = list(solution.poses[:: -(-len(solution.poses) // MOST_FRAMES)])
        self._plain = learn_shape(model, poses, [self._terms(pose) for pose in poses], betas_only=True)

    def joints_mm(self, poses: Float[np.ndarray, "rows 36"]) -> Float[np.ndarray, "rows 21 3"]:
        """The personal skeleton."""
        return np.array([self._personal.joints(pose) for pose in poses])

    def parameters(self, poses: Float[np.ndarray, "rows 36"]) -> Parameters:
        """Of right hands, in metres."""
        plain = self._plain
        poses = np.array([descend(plain, pose, self._terms(pose), 5).pose for pose in poses])
        return Parameters(
            poses[:, ROTATION],
            pose_from_angles(finger_axes(plain.model), poses[:, ANGLES]),
            np.tile(plain.shape.betas, (len(poses), 1)),
            (poses[:, WRIST] - plain.rest[0]) / 1000,
        )

    def _terms(self, pose: Pose) -> list[Term]:
        return [position_term(self._personal.joints(pose), _SIGMA_MM, _KNEE)]
