"""What a fit returns, and how it follows from the parameters."""

from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Bool, Float, Float32

from handmill.detection.description import UNCALIBRATED, Calibration
from handmill.fitting.framing import Parameters, mirrored
from handmill.fitting.hands import Hands
from handmill.hand.camera import image_vertices, project
from handmill.hand.hinges import angles_from_pose, finger_axes
from handmill.hand.model import HandModel
from handmill.hand.prior import pose_prior
from handmill.hand.skinning import pose_hand


@dataclass(frozen=True)
class Fit:
    """One row for each hand given, in order. The floats of a row that is not `valid` are NaN.

    `vertices` are the paper's label: pixels, and depth to the same scale. A 3D fit without a camera leaves
    them in metres, and has no `K` or `joints_2d`. docs/fitting.md describes the three scores.
    """

    valid: Bool[np.ndarray, " hands"]
    is_left: Bool[np.ndarray, " hands"]
    global_orient: Float32[np.ndarray, "hands 3"]
    hand_pose: Float32[np.ndarray, "hands 45"]
    betas: Float32[np.ndarray, "hands 10"]
    translation: Float32[np.ndarray, "hands 3"]
    K: Float32[np.ndarray, "hands 3 3"]
    joints_3d: Float32[np.ndarray, "hands 21 3"]
    joints_2d: Float32[np.ndarray, "hands 21 2"]
    vertices: Float32[np.ndarray, "hands 778 3"]
    reprojection_error: Float32[np.ndarray, " hands"]
    uncertainty_mm: Float32[np.ndarray, " hands"]
    implausibility: Float32[np.ndarray, " hands"]

    def __len__(self) -> int:
        return len(self.valid)

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def unfilled(is_left: Bool[np.ndarray, " hands"]) -> Fit:
    shapes = [(3,), (45,), (10,), (3,), (3, 3), (21, 3), (21, 2), (778, 3), (), (), ()]
    floats = (np.empty((len(is_left), *shape), np.float32) for shape in shapes)
    return Fit(np.zeros(len(is_left), bool), is_left, *floats)


def blank_invalid(fit: Fit) -> None:
    invalid = np.flatnonzero(~fit.valid)
    for column in fit.columns().values():
        if column.dtype == np.float32:
            column[invalid] = np.nan


def described(
    model: HandModel,
    hands: Hands,
    right: Parameters,
    uncertainty_mm: np.ndarray,
    detector: Calibration = UNCALIBRATED,
) -> Fit:
    """Everything is computed from the float32 parameters, so that they reproduce it."""
    stored = right._replace(translation=mirrored(right.translation, hands.is_left))
    stored = Parameters(*(values.astype(np.float32) for values in stored))
    K = hands.K.astype(np.float32)
    vertices, joints = pose_hand(model, *stored, hands.is_left)
    has_camera = np.isfinite(K).all(axis=(1, 2))
    labels = image_vertices(vertices, K)
    labels[~has_camera] = vertices[~has_camera]
    error_mm = _error_mm(hands, detector.points(joints), K)
    in_front = ~has_camera | (joints[..., 2] > 0).all(axis=1)
    valid = in_front & np.isfinite(error_mm + uncertainty_mm)
    scores = error_mm, uncertainty_mm, _implausibility(model, stored, detector.grasps)
    return Fit(valid, hands.is_left, *stored, K, joints, project(joints, K), labels, *scores)


def _error_mm(hands: Hands, joints: Float[np.ndarray, "hands 21 3"], K: np.ndarray) -> np.ndarray:
    """The root mean square distance to the targets, at the hand's distance, weighted by confidence."""
    if hands.in_3d:
        error_m = joints - hands.points
    else:
        error_m = (project(joints, K) - hands.points) * joints[..., 2:] / K[:, None, [0, 1], [0, 1]]
    weights = np.minimum(hands.confidence, 1)
    return 1000 * np.sqrt(np.vecdot(np.vecdot(error_m, error_m), weights) / weights.sum(axis=1))


def _implausibility(model: HandModel, parameters: Parameters, grasps: bool) -> np.ndarray:
    """The root mean square of the angles and the betas, each in standard deviations of the prior."""
    angles = angles_from_pose(finger_axes(model), parameters.hand_pose)
    squared = pose_prior(model, grasps).squared_distance(angles) + np.vecdot(
        parameters.betas, parameters.betas
    )
    return np.sqrt(squared / (angles.shape[1] + parameters.betas.shape[1]))
