"""Whether a joint shows: it does if the first skin along its line of sight is its own."""

import numpy as np
from jaxtyping import Bool, Float

from handmill.hand.camera import project
from handmill.hand.raster import rasterise
from handmill.hand.skeleton import TIPS
from handmill.hand.topology import Faces

FLESH_M = np.array([36, 30, 22, 17, 14, *[24, 16, 14, 14] * 4]) / 1000
"""How far from each joint its own skin can be."""


def sight_points(joints: Float[np.ndarray, "21 3"]) -> Float[np.ndarray, "21 3"]:
    """A fingertip is on the skin, and often on the outline, so it is judged a little inside the finger."""
    points = joints.copy()
    points[TIPS] += 0.25 * (points[TIPS - 1] - points[TIPS])
    return points


def self_occluded(
    vertices: Float[np.ndarray, "778 3"], joints: Float[np.ndarray, "21 3"], faces: Faces
) -> Bool[np.ndarray, " 21"]:
    """The joints that another part of the hand hides from the camera. Both are in camera space."""
    points, rays = sight_points(joints), np.c_[project(vertices, np.eye(3)), vertices[:, 2]]
    depth = vertices[:, 2:].astype(np.float32)
    around = (rays - np.c_[project(points, np.eye(3)), np.zeros(21)][:, None]).astype(np.float32)
    skin_z = np.array([rasterise(each, faces, depth, 1, 1).item() for each in around])
    cover_m = (1 - skin_z / points[:, 2]) * np.linalg.norm(points, axis=1)
    return np.asarray((skin_z > 0) & (cover_m > FLESH_M))
