"""Between the real camera and the kernels' view, which is aimed at the hand, zoomed in and right-handed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.spatial.transform import Rotation

from handmill.detection.description import Calibration
from handmill.fitting.hands import Hands, centre_of
from handmill.fitting.kernels.records import TARGET
from handmill.fitting.noise import noise_m
from handmill.hand.hinges import finger_axes, palm_centre, pose_from_angles, rest_joints
from handmill.hand.model import HandModel

_TYPICAL_SPREAD_M = 0.05  # the joints' distance from their centre, so that the kernels' scale is about one
_NOISE_3D_M = 0.001
RIGID = 1e6  # a stiffness that holds a value still


class Parameters(NamedTuple):
    global_orient: Float[np.ndarray, "hands 3"]
    hand_pose: Float[np.ndarray, "hands 45"]
    betas: Float[np.ndarray, "hands 10"]
    translation: Float[np.ndarray, "hands 3"]


@dataclass(frozen=True)
class Framing:
    """`origin` is the view's origin in the camera's space, mirrored for a left hand."""

    camera_from_view: Rotation
    origin: Float[np.ndarray, "hands 3"]
    perspective: Float[np.ndarray, " hands"]
    is_left: Bool[np.ndarray, " hands"]

    def centres(self, states: Shaped[np.ndarray, " hands"]) -> Float[np.ndarray, "hands 3"]:
        """The palm's centre, in the view."""
        centres = states["shift"] / states["scale"][:, None].astype(float)
        if self.perspective.any():
            centres[:, 2] = 1 / (self.perspective * states["scale"])
        return centres

    def in_camera(self, solutions: Shaped[np.ndarray, " hands"]) -> Float[np.ndarray, "hands 21 3"]:
        return (solutions["points"] + self.centres(solutions)[:, None]) @ self.camera_from_view.as_matrix().mT

    def retarget(
        self, points: Float[np.ndarray, "hands 21 3"], states: np.ndarray, targets: np.ndarray
    ) -> None:
        """Aim the targets at camera-space points, and hold the states at their distance."""
        points = points @ self.camera_from_view.as_matrix()
        distance = (points[..., 2] - states["points"][..., 2]).mean(axis=1)
        scale = 1 / (self.perspective * distance)
        targets["points"][..., :2] = points[..., :2] / (points[..., 2] * self.perspective[:, None])[..., None]
        targets["points"][..., 2] = (points[..., 2] - distance[:, None]) * scale[:, None]
        targets["scale_stiffness"], states["scale"], states["shift"][:, 2] = RIGID**2, scale, 0

    def parameters(self, model: HandModel, states: Shaped[np.ndarray, " hands"]) -> Parameters:
        """The model's parameters, still of right hands."""
        turned = np.vecdot(states["quaternion"], states["quaternion"])[:, None] > 0.5  # SciPy refuses a NaN
        quaternion = np.where(turned, states["quaternion"], [1.0, 0, 0, 0])
        turn = self.camera_from_view * Rotation.from_quat(quaternion, scalar_first=True)
        centre = np.where(turned, self.centres(states), np.nan)
        shape = np.concatenate([np.ones((len(states), 1)), states["betas"]], axis=1)[:, None]
        wrist, palm = ((shape @ basis)[:, 0] for basis in (rest_joints(model)[0], palm_centre(model)))
        translation = (
            self.origin + _turned(self.camera_from_view, centre) - _turned(turn, palm - wrist) - wrist
        )
        hand_pose = pose_from_angles(finger_axes(model), states["angles"])
        return Parameters(turn.as_rotvec(), hand_pose, states["betas"], translation)


def frame(hands: Hands, detector: Calibration) -> tuple[Framing, Shaped[np.ndarray, " hands"]]:
    """The view of each hand and its target. The weights suit a scale of one."""
    targets = np.zeros(len(hands), TARGET)
    targets["pose_stiffness"] = targets["shape_stiffness"] = 1
    framing = _frame_joints(hands, targets) if hands.in_3d else _frame_keypoints(hands, detector, targets)
    return framing, targets


def mirrored(
    points: Float[np.ndarray, "hands *points axes"], is_left: Bool[np.ndarray, " hands"]
) -> np.ndarray:
    flipped = points.copy()
    flipped[is_left, ..., 0] *= -1
    return flipped


def _frame_joints(hands: Hands, targets: np.ndarray) -> Framing:
    joints = mirrored(hands.points, hands.is_left)
    centre = centre_of(joints, hands.confidence > 0)
    targets["points"] = (joints - centre) * (hands.confidence > 0)[..., None]
    targets["weights"] = targets["depth_weights"] = hands.confidence / _NOISE_3D_M**2
    targets["scale_stiffness"] = RIGID**2
    return Framing(Rotation.identity(len(hands)), centre[:, 0], np.zeros(len(hands)), hands.is_left)


def _frame_keypoints(hands: Hands, detector: Calibration, targets: np.ndarray) -> Framing:
    present = hands.confidence > 0
    rays = mirrored(_rays(hands.points, hands.K), hands.is_left)
    aim = centre_of(rays, present)[:, 0]
    halfway = np.stack([-aim[:, 1], aim[:, 0], np.zeros(len(aim)), 1 + np.linalg.norm(aim, axis=1)], axis=1)
    camera_from_view = Rotation.from_quat(halfway)
    rays = rays @ camera_from_view.as_matrix()
    points = rays[..., :2] / np.where(present, rays[..., 2], np.inf)[..., None]
    perspective = _spread(points, present) / _TYPICAL_SPREAD_M
    targets["points"][..., :2], targets["perspective"] = points / perspective[:, None, None], perspective
    variance = noise_m(hands, detector) ** 2
    targets["weights"] = hands.confidence / variance[..., 0]
    depth = _depth_hint(hands, present)
    if not detector.depth_along_sight:
        forward = camera_from_view.as_matrix()[:, 2]
        depth = (depth - np.vecdot(targets["points"][..., :2], forward[:, None, :2])) / forward[:, 2:]
    known = np.isfinite(depth) & present
    targets["points"][..., 2] = np.where(known, depth, 0)
    targets["depth_weights"] = np.minimum(hands.confidence, 1) * known / variance[..., 1]
    return Framing(camera_from_view, np.zeros_like(aim), perspective, hands.is_left)


def _depth_hint(hands: Hands, present: Bool[np.ndarray, "hands 21"]) -> Float[np.ndarray, "hands 21"]:
    """The mean of the detector's two opinions of depth, in the view's unit. NaN where it has none."""
    if np.isnan(hands.depth).all() and np.isnan(hands.world).all():
        return hands.depth
    from_pixels = hands.depth / _spread(hands.points, present)[:, None]
    world_depth = hands.world[..., 2] - hands.world[:, :1, 2]
    from_world = world_depth / _spread(hands.world[..., :2], present)[:, None]
    opinions = np.stack([from_pixels, from_world])
    known = np.abs(opinions) < 100
    return np.where(known, opinions, 0).sum(axis=0) / known.sum(axis=0) * _TYPICAL_SPREAD_M


def _rays(pixels: Float[np.ndarray, "hands 21 2"], K: Float[np.ndarray, "hands 3 3"]) -> np.ndarray:
    y = (pixels[..., 1] - K[:, 1, 2:]) / K[:, 1, 1:2]
    x = (pixels[..., 0] - K[:, 0, 2:] - K[:, 0, 1:2] * y) / K[:, 0, :1]
    return np.stack([x, y, np.ones_like(x)], axis=-1)


def _spread(points: Float[np.ndarray, "hands 21 2"], present: Bool[np.ndarray, "hands 21"]) -> np.ndarray:
    offsets = ((points - centre_of(points, present)) * present[..., None]).reshape(len(points), -1)
    return np.sqrt(np.vecdot(offsets, offsets) / np.count_nonzero(present, axis=1))


def _turned(rotations: Rotation, vectors: Float[np.ndarray, "hands 3"]) -> Float[np.ndarray, "hands 3"]:
    return (rotations.as_matrix() * vectors[:, None]).sum(axis=-1)
