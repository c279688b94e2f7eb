"""One hand's way through some frames: fitted with its person's shape, filled in, and smoothed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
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

# How far a typical joint moves with a unit of the turn's matrix, of a hinge, and of the distance's logarithm.
_HAND_LEVER_M, _FINGER_LEVER_M, _ARM_M = 0.035, 0.03, 0.5
_USUAL_ERROR_MM, _DOUBTFUL_MM = 10.0, 16.0
_USUAL_REACH_S, _USUAL_DISTANCE_ERROR = 1.5, 0.2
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
    turn_m: float = 0.003
    fingers_m: float = 0.005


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
    shapes, step_s = np.tile(betas, (len(hands), 1)), steps_s(hands.timestamp)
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
    frames, distance = _Frames(is_seen, time_s), np.linalg.norm(seen.centre, axis=1)
    trust = (_USUAL_ERROR_MM / np.maximum(seen.uncertainty_mm, _USUAL_ERROR_MM / 2)) ** 2
    agreement = frames.agreement(np.log(distance) / _STRAY_DISTANCE, _DISTANCE_REACH_S)
    agreement *= frames.agreement(seen.turn / _STRAY_TURN, _TURN_REACH_S)
    along = _steady_distance(frames, distance, np.minimum(trust, 1) ** 3 * agreement / noise.distance**2)
    across_trust, pose_trust = (
        np.where(corrected, _CORRECTED_TRUST, each) for each in (trust, trust * agreement)
    )
    rays = (seen.centre / distance[:, None])[:, None]
    rays = frames.smoothed(rays, across_trust / noise.across_m**2, corrected, along)[:, 0]
    may_flip = corrected | (seen.uncertainty_mm > _DOUBTFUL_MM)
    turn = frames.smoothed(seen.turn.reshape(-1, 1, 9), pose_trust / noise.turn_m**2, may_flip, _HAND_LEVER_M)
    angles = seen.angles.reshape(-1, 5, 6)
    angles = frames.smoothed(angles, pose_trust / noise.fingers_m**2, corrected, _FINGER_LEVER_M)
    return Path(
        rays * (along / np.linalg.norm(rays, axis=1))[:, None],
        best_rotation(turn.reshape(-1, 3, 3)),
        angles.reshape(-1, 30),
        frames.filled(seen.uncertainty_mm) + _DRIFT_MM_S * frames.unseen_s,
    )


class _Frames:
    """Takes values of the frames in which a hand is seen, and gives them where it is not absent."""

    def __init__(self, is_seen: Bool[np.ndarray, " frames"], time_s: np.ndarray) -> None:
        is_present = states(is_seen, time_s) != ABSENT
        self.seen_s, self._present_s = time_s[is_seen], time_s[is_present]
        self._step_s = steps_s(self._present_s)
        self.unseen_s = unseen_for(is_seen, time_s).min(axis=0)[is_present]

    def filled(self, values: np.ndarray) -> np.ndarray:
        return interpolated(values, self.seen_s, self._present_s)

    def smoothed(
        self,
        values: Float[np.ndarray, "seen points axes"],
        weights: np.ndarray,
        held: np.ndarray,
        unit_m: ArrayLike,
    ) -> Float[np.ndarray, "present points axes"]:
        """No sudden move is let through beside a frame that is `held`."""
        values, weights = (
            self.filled(values),
            self.filled(weights) * np.where(self.unseen_s, _FILLED_TRUST, 1),
        )
        weights, held = (
            np.broadcast_to(each[:, None], values.shape[:2]) for each in (weights, self.filled(held) > 0)
        )
        return smooth(values, weights, self._step_s, held, np.broadcast_to(unit_m, len(values))[:, None])

    def agreement(
        self, values: Float[np.ndarray, "seen *value"], reach_s: float
    ) -> Float[np.ndarray, " seen"]:
        """One where a value is its neighbours' median, as along a quick move, and a half one unit away."""
        agreement, values, step_s = (
            np.ones(len(values)),
            values.reshape(len(values), -1),
            steps_s(self.seen_s),
        )
        for run in np.split(np.arange(len(values)), np.flatnonzero(np.isinf(step_s))[1:]):
            if len(run) > 2 and (reach := int(reach_s / np.median(step_s[run[1:]]))):
                usual = median_filter(values[run], (2 * min(reach, len(run) // 2) + 1, 1), mode="mirror")
                agreement[run] = 1 / (1 + np.linalg.norm(values[run] - usual, axis=1) ** 4)
        return np.maximum(agreement, 1e-3)


def _steady_distance(
    frames: _Frames, distance: np.ndarray, weights: np.ndarray
) -> Float[np.ndarray, " present"]:
    """A doubtful hand's size says little, so it is drawn to where the hand is in the surer frames around."""
    logs, near = np.log(distance), 1 - np.abs(frames.seen_s[:, None] - frames.seen_s) / _USUAL_REACH_S
    usual = (near := near.clip(0)) @ (weights * logs) / (near @ weights)
    total = weights + _USUAL_DISTANCE_ERROR**-2
    logs = usual + weights / total * (logs - usual)
    always = np.ones(len(logs), bool)
    return np.exp(frames.smoothed(logs[:, None, None], total / _ARM_M**2, always, _ARM_M))[:, 0, 0]
