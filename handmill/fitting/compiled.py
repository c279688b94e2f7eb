"""The kernels, bound to a hand model, its prior and a device."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Float32, Int, Shaped
from scipy.spatial.transform import Rotation

from handmill.detection.description import Calibration
from handmill.fitting.kernels.descent import DESCEND
from handmill.fitting.kernels.kinematics import pack
from handmill.fitting.kernels.records import COMPONENT, SOLUTION, START, STATE, TARGET, table
from handmill.fitting.kernels.starts import FIND_STARTS
from handmill.hand.hinges import finger_axes, palm_centre, rest_joints
from handmill.hand.model import HandModel
from handmill.hand.prior import PosePrior, pose_prior

_VIEWS_PER_SECTOR = 32


@dataclass(frozen=True, eq=False)
class CompiledSolver:
    """Arrays of records have one row a hand and one column a candidate. See `kernels.records`."""

    prior: PosePrior
    rig: Float32[np.ndarray, " values"]
    components: Shaped[np.ndarray, " components"]
    device: str

    def descend(
        self,
        states: Shaped[np.ndarray, "hands candidates"],
        targets: Shaped[np.ndarray, " hands"],
        components: Int[np.ndarray, "hands candidates"],
        steps: int,
    ) -> Shaped[np.ndarray, "hands candidates"]:
        """The solutions reached from states, or earlier solutions, each under a component of the prior."""
        solutions = np.empty(states.shape, SOLUTION)
        problems = np.arange(states.size)
        inputs = (
            self.rig,
            *(table(states), problems),
            *(table(targets), problems // states.shape[1]),
            *(table(self.components), components.astype(np.intp).ravel()),
            steps,
        )
        DESCEND(inputs, table(solutions), self.device)
        return solutions

    def find_starts(
        self, targets: Shaped[np.ndarray, " hands"]
    ) -> Shaped[np.ndarray, "hands components sectors"]:
        """A start for each component's mean pose, seen from each of four sectors."""
        poses, views = _mean_poses(self), _views()
        starts = np.empty((len(targets), len(poses), len(views)), START)
        inputs = table(targets), np.arange(len(targets)), poses, views
        FIND_STARTS(inputs, table(starts).reshape(len(targets), -1), self.device)
        return starts


@lru_cache(maxsize=16)
def make_solver(model: HandModel, detector: Calibration, device: str) -> CompiledSolver:
    prior = pose_prior(model, detector.grasps)
    components = np.empty(len(prior.means), COMPONENT)
    components["mean"], components["precision"] = prior.means, prior.precisions[:, *np.tril_indices(30)]
    rig = pack(rest_joints(model), palm_centre(model), finger_axes(model), np.array(detector.offset_m), prior)
    return CompiledSolver(prior, rig, components, device)


@lru_cache(maxsize=16)
def _mean_poses(solver: CompiledSolver) -> Float32[np.ndarray, "components 63"]:
    """The points of each component's mean pose."""
    states = np.zeros((len(solver.components), 1), STATE)
    states["quaternion"][..., 0], states["scale"], states["angles"] = 1, 1, solver.prior.means[:, None]
    posed = solver.descend(states, np.zeros(len(states), TARGET), np.zeros(states.shape, int), steps=0)
    return np.ascontiguousarray(posed["points"]).reshape(-1, 63)


@lru_cache(maxsize=1)
def _views() -> Float32[np.ndarray, "4 views 13"]:
    """Evenly spread views in four sectors, so that a view and its mirror image in depth are never in one."""
    index = np.arange(_VIEWS_PER_SECTOR) + 0.5
    elevation = np.arcsin(2 * index / _VIEWS_PER_SECTOR - 1)  # towards the back of the hand
    azimuth = (index * (np.sqrt(5) - 1) / 2 % 1 + np.arange(4)[:, None]) * np.pi / 2
    turns = Rotation.from_euler(
        "yx", np.stack(np.broadcast_arrays(azimuth, elevation), axis=-1).reshape(-1, 2)
    )
    views = np.hstack([turns.as_matrix().reshape(-1, 9), turns.as_quat(scalar_first=True)])
    return views.reshape(4, -1, 13).astype(np.float32)
