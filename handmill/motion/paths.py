"""One hand's way through some frames: fitted with its person's shape, filled in, and smoothed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from handmill.fitting.fast import FastSolver
from handmill.fitting.hands import HELD, Hands, cleaned
from handmill.fitting.smoothing import smooth
from handmill.hand.hinges import angles_from_pose, finger_axes, pose_from_angles
from handmill.hand.model import HandModel
from handmill.hand.rotations import best_rotation
from handmill.hand.skinning import pose_joints
from handmill.motion.gaps import ABSENT, interpolated, states, steps_s, unseen_for

_HAND_LEVER_M, _FINGER_LEVER_M = 0.05, 0.03  # how far a radian of each moves a typical joint
_USUAL_ERROR_MM = 10.0
_FILLED_TRUST, _CORRECTED_TRUST = 0.2, 1e4
# A frame counts half if it is this far from its neighbours' median: by 9% of its distance, or by 30 degrees.
_STRAY_DISTANCE, _STRAY_TURN = 0.09, 0.75
_DISTANCE_REACH_S, _TURN_REACH_S = 0.3, 0.11  # the median must not flatten a wrist that twists to and fro
_DRIFT_MM_S = 60.0  # how quickly the pose of an unseen hand becomes unknown


@dataclass(frozen=True)
class Noise:
    """How far a usual frame is off, in metres; its distance, as a share of itself.

    As printed by tools/tune_motion.py.
    """

    across_m: float = 0.002
    distance: float = 0.03
    turn_m: float = 0.005
    fingers_m: float = 0.003


class Path(NamedTuple):
    """A hand in some frames, as a right one: a left hand is this mirrored about its `centre`."""

    centre: Float[np.ndarray, "frames 3"]
    turn: Float[np.ndarray, "frames 3 3"]
    angles: Float[np.ndarray, "frames 30"]
    uncertainty_mm: Float[np.ndarray, " frames"]

    def posed(self, model: HandModel, betas: np.ndarray, is_left: bool) -> dict[str, np.ndarray]:
        """The model's parameters and the joints."""
        global_orient = Rotation.from_matrix(self.turn).as_rotvec()
        hand_pose = pose_from_angles(finger_axes(model), self.angles)
        shapes, origin = np.tile(betas.astype(float), (len(hand_pose), 1)), np.zeros_like(global_orient)
        joints = pose_joints(model, global_orient, hand_pose, shapes, origin, is_left)
        translation = self.centre - joints.mean(axis=1)
        parameters = {"global_orient": global_orient, "hand_pose": hand_pose, "translation": translation}
        return parameters | {"joints_3d": joints + translation[:, None]}


@np.errstate(all="ignore")  # a hand that overflows is left out
def fitted(solver: FastSolver, hands: Hands, betas: np.ndarray) -> tuple[Path, Bool[np.ndarray, " hands"]]:
    """The track fit of consecutive hands of one side, and which of them it has."""
    shapes, step_s = np.tile(betas, (len(hands), 1)), steps_s(np.ones(len(hands), bool), hands.timestamp)
    right, uncertainty_mm = solver.fit(cleaned(hands), shapes, step_s)
    joints = pose_joints(solver.model, *(values.astype(float) for values in right))
    is_valid = (joints[..., 2] > 0).all(axis=1) & np.isfinite(joints.sum(axis=(1, 2)) + uncertainty_mm)
    path = Path(
        joints[is_valid].mean(axis=1) * [-1 if hands.is_left[0] else 1, 1, 1],
        Rotation.from_rotvec(right.global_orient[is_valid]).as_matrix(),
        angles_from_pose(finger_axes(solver.model), right.hand_pose[is_valid].astype(float)),
        uncertainty_mm[is_valid],
    )
    return path, is_valid


def is_corrected(hands: Hands) -> Bool[np.ndarray, " hands"]:
    return np.asarray((hands.confidence >= HELD).any(axis=1))


def steadied(
    seen: Path, corrected: Bool[np.ndarray, " seen"], is_seen: np.ndarray, time_s: np.ndarray, noise: Noise
) -> Path:
    """The hand in every frame in which it is not absent. A corrected frame keeps all but its distance."""
    is_present = states(is_seen, time_s) != ABSENT
    seen_s, step_s = time_s[is_seen], steps_s(is_present, time_s)
    trust = (_USUAL_ERROR_MM / np.maximum(seen.uncertainty_mm, _USUAL_ERROR_MM / 2)) ** 2
    filled = np.where(is_seen[is_present], 1, _FILLED_TRUST)
    held = np.zeros(len(step_s), bool)
    held[is_seen[is_present]] = corrected

    def steady(
        values: np.ndarray, trust: np.ndarray, noise_m: float, unit_m: np.ndarray | float
    ) -> np.ndarray:
        """`values` are (seen, points, axes). A frame without trust follows its neighbours."""
        weights = interpolated(trust, seen_s, time_s[is_present]) * filled / noise_m**2
        weights = np.where(held, _CORRECTED_TRUST / noise_m**2, weights)
        values = interpolated(values, seen_s, time_s[is_present])
        each = np.broadcast_to(weights[:, None], values.shape[:2])
        units = np.broadcast_to(unit_m, step_s.shape)[:, None]
        return smooth(values, each, step_s, np.broadcast_to(held[:, None], each.shape), units)

    log_distance = np.log(np.linalg.norm(seen.centre, axis=1))
    agreement = _agreement(log_distance / _STRAY_DISTANCE, seen_s, _DISTANCE_REACH_S)
    agreement *= _agreement(seen.turn / _STRAY_TURN, seen_s, _TURN_REACH_S)
    weights = interpolated(trust * agreement, seen_s, time_s[is_present]) * filled / noise.distance**2
    along = interpolated(log_distance, seen_s, time_s[is_present])[:, None, None]
    always, half_metre = np.ones((len(step_s), 1), bool), np.full((len(step_s), 1), 0.5)
    distance = np.exp(smooth(along, weights[:, None] / 0.5**2, step_s, always, half_metre))[:, 0]
    rays = steady(
        (seen.centre / np.exp(log_distance)[:, None])[:, None], trust, noise.across_m, distance[:, 0]
    )
    turn = steady(seen.turn.reshape(-1, 1, 9), trust * agreement, noise.turn_m, _HAND_LEVER_M / np.sqrt(2))
    angles = steady(seen.angles.reshape(-1, 5, 6), trust * agreement, noise.fingers_m, _FINGER_LEVER_M)
    drift_mm = _DRIFT_MM_S * unseen_for(is_seen, time_s).min(axis=0)[is_present]
    return Path(
        distance * rays[:, 0] / np.linalg.norm(rays, axis=2),
        best_rotation(turn.reshape(-1, 3, 3)),
        angles.reshape(-1, 30),
        interpolated(seen.uncertainty_mm, seen_s, time_s[is_present]) + drift_mm,
    )


def _agreement(
    values: Float[np.ndarray, "seen *value"], seen_s: np.ndarray, reach_s: float
) -> Float[np.ndarray, " seen"]:
    """One where a value is its neighbours' median, as all along a quick move, and a half one unit from it."""
    agreement, values = np.ones(len(values)), values.reshape(len(values), -1)
    step_s = steps_s(np.ones(len(values), bool), seen_s)
    for run in np.split(np.arange(len(values)), np.flatnonzero(np.isinf(step_s))[1:]):
        if len(run) > 2 and (reach := int(reach_s / np.median(step_s[run[1:]]))):
            usual = median_filter(values[run], (2 * min(reach, len(run) // 2) + 1, 1), mode="mirror")
            agreement[run] = 1 / (1 + np.linalg.norm(values[run] - usual, axis=1) ** 4)
    return np.maximum(agreement, 1e-3)
