"""From meshes in pixels back to camera space: the inverse of `hand.camera.image_vertices`."""

import numpy as np
from jaxtyping import Float

from handmill.hand.camera import image_vertices
from handmill.hand.skeleton import BONES

Points = Float[np.ndarray, "hands points 3"]
Cameras = Float[np.ndarray, "hands 3 3"]


def to_camera(points_px: Points, K: Cameras, px_per_m: Float[np.ndarray, " hands"]) -> Points:
    """`points_px` have their whole depth in z, as a label does."""
    return _rays(points_px, K) * (points_px[..., 2:] / px_per_m[:, None, None])


def at_usual_size(
    meshes_px: Points,
    K: Cameras,
    regressor: Float[np.ndarray, "21 778"],
    template: Float[np.ndarray, "778 3"],
) -> Points:
    """Meshes with a mean z of zero, at the distance at which their bones are as long as the template's."""
    px_per_m = _total_bone_length(regressor @ meshes_px) / _total_bone_length(regressor @ template)
    return to_camera(meshes_px + K[:, :1, :1] * (0, 0, 1), K, px_per_m)


def along_sight(points_px: Points, K: Cameras, centres_px: Float[np.ndarray, "hands 2"]) -> Points:
    """Labels with z along the line of sight through their centres, which is the depth that a crop shows."""
    slant, reach_px = _slant(points_px, K, centres_px)
    return np.concatenate([points_px[..., :2], points_px[..., 2:] * slant - reach_px], axis=-1)


def along_axis(points_px: Points, K: Cameras, centres_px: Float[np.ndarray, "hands 2"]) -> Points:
    """The inverse of `along_sight`, but with a mean z of zero."""
    slant, reach_px = _slant(points_px, K, centres_px)
    depth_px = (points_px[..., 2:] + reach_px) / slant
    return np.concatenate([points_px[..., :2], depth_px - depth_px.mean(axis=1, keepdims=True)], axis=-1)


def _slant(points_px: Points, K: Cameras, centres_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's distance along the line of sight over its z, and the hand's distance in its own pixels."""
    aim = _rays(centres_px[:, None], K)
    length = np.linalg.norm(aim, axis=-1, keepdims=True)
    return _rays(points_px, K) @ aim.mT / length, K[:, :1, :1] * length


def _rays(points_px: np.ndarray, K: Cameras) -> Points:
    return np.concatenate([points_px[..., :2], np.ones_like(points_px[..., :1])], -1) @ np.linalg.inv(K).mT


def label_scale(points: Points, K: Cameras) -> Float[np.ndarray, " hands"]:
    """The pixels a metre by which the label of these camera-space points scales its z."""
    return image_vertices(points, K)[:, 0, 2] / points[:, 0, 2]


def _total_bone_length(joints: Float[np.ndarray, "*hands 21 3"]) -> Float[np.ndarray, "*hands"]:
    return np.linalg.norm(joints[..., BONES[:, 1], :] - joints[..., BONES[:, 0], :], axis=-1).sum(axis=-1)
