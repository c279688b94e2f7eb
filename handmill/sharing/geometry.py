"""What formats derive from a sample: its mesh in camera space, and its labels on the crop."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from handmill.hand.affine import moved
from handmill.hand.skeleton import TIPS
from handmill.stages.crops import CROP_PX

MESH_LABEL = ("vertices", "joints_2d", "joints_3d", "K")


def camera_vertices(row: Mapping[str, Any]) -> Float[np.ndarray, "778 3"]:
    """Undoes the label without the hand model: fingertips are vertices, so they give the scale of its z."""
    pixels, scaled_z = row["vertices"][:, :2].astype(float), row["vertices"][:, 2].astype(float)
    tips = np.linalg.norm(pixels - row["joints_2d"][TIPS, None], axis=2).argmin(axis=1)
    z = scaled_z * np.median(row["joints_3d"][TIPS, 2] / scaled_z[tips])
    return np.asarray(np.c_[pixels, np.ones(len(z))] @ np.linalg.inv(row["K"]).T * z[:, None])


def crop_intrinsics(row: Mapping[str, Any]) -> Float[np.ndarray, "3 3"]:
    """The camera that projects `joints_3d` onto the crop."""
    return np.asarray(np.vstack([row["crop"], [0, 0, 1]]) @ row["K"])


def pictured_joints(row: Mapping[str, Any]) -> Bool[np.ndarray, " 21"]:
    """Those that lie inside both the frame and the crop."""
    in_frame, on_crop = row["joints_2d"], moved(row["joints_2d"], row["crop"])
    is_framed = (in_frame >= -0.5) & (in_frame <= (row["width"] - 0.5, row["height"] - 0.5))
    return np.asarray((is_framed & (on_crop >= 0) & (on_crop <= CROP_PX - 1)).all(axis=1))
