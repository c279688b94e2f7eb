"""Stored samples and rendered hands in one form: a crop with its label, and how far to trust that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.hand.affine import moved
from handmill.hand.arrays import Picture
from handmill.hand.model import HandModel
from handmill.network.data.views import decoded
from handmill.network.lifting import along_sight
from handmill.rendering.renderer import Renderer
from handmill.stages.crops import MARGIN

_USUAL_UNCERTAINTY_MM, _WEIGHTS = 8.0, (0.1, 2.0)
_HIDDEN_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class LabelledCrop:
    """Points are in the crop's pixels, with z along the line of sight and about the joints' mean.

    `visibility` is NaN where it is not known. `weights` are about one for a sound label.
    """

    bgr: Picture
    joints: Float[np.ndarray, "21 3"]
    vertices: Float[np.ndarray, "778 3"]
    joints_m: Float[np.ndarray, "21 3"]
    visibility: Float[np.ndarray, " 21"]
    weights: Float[np.ndarray, " 21"]
    is_left: bool
    is_rendered: bool


def label_weights(uncertainty_mm: float, visibility: Float[np.ndarray, " 21"]) -> Float[np.ndarray, " 21"]:
    """Inverse to the label's variance, and less for a joint that the labeller had to guess."""
    of_hand = np.clip((_USUAL_UNCERTAINTY_MM / np.maximum(uncertainty_mm, 1e-3)) ** 2, *_WEIGHTS)
    return np.nan_to_num(of_hand, nan=1) * np.nan_to_num(1 - (1 - _HIDDEN_WEIGHT) * (1 - visibility), nan=1)


def stored_crop(stored: dict[str, Any], model: HandModel) -> LabelledCrop:
    """Of a sample's columns. Its joints are those of its mesh, as the network's are."""
    mesh_px, K = stored["vertices"][None].astype(float), stored["K"][None]
    mesh_px = along_sight(mesh_px, K, (model.joint_regressor @ mesh_px)[..., :2].mean(axis=1))[0]
    vertices = moved(mesh_px, stored["crop"])
    vertices[:, 2] -= (model.joint_regressor @ vertices)[:, 2].mean()
    joints = model.joint_regressor @ vertices
    joints_m = stored["joints_3d"] - stored["joints_3d"].mean(axis=0)
    return LabelledCrop(
        decoded(stored["image"]),
        joints,
        vertices,
        joints_m @ _sight_axes(stored["joints_3d"].mean(axis=0)).T,
        stored["visibility"],
        label_weights(stored["uncertainty_mm"], stored["visibility"]),
        bool(stored["is_left"]),
        is_rendered=False,
    )


def rendered_crop(renderer: Renderer, size_px: int, random: np.random.Generator) -> LabelledCrop:
    """A right hand, framed as a stored one is."""
    hand = renderer.render(_as_stored, size_px, random)
    return LabelledCrop(
        hand.bgr, hand.joints, hand.vertices, hand.joints_m, 1.0 * hand.visible, np.ones(21), False, True
    )


def _as_stored(joints_m: Float[np.ndarray, "21 2"], _: np.random.Generator) -> Float[np.ndarray, "2 3"]:
    low, high = joints_m.min(axis=0), joints_m.max(axis=0)
    per_m = 1 / (MARGIN * (high - low).max())
    return np.column_stack([per_m * np.eye(2), 0.5 - per_m * (low + high) / 2])


def _sight_axes(centre: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3 3"]:
    """As rows: the axes of a camera that has turned to this point."""
    return Rotation.align_vectors([0, 0, 1], centre)[0].as_matrix()
