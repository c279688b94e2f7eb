"""A pose as 30 anatomical angles, in radians, which mean the same on any model.

Each finger, from thumb to little, has flexion, abduction and twist at its base, flexion and abduction at
its middle joint, and flexion at its last. These are intrinsic z, y and x rotations about the finger's own
axes: x points back along the finger, y out of the nail, and z completes them.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.hand.model import TO_OPENPOSE, HandModel
from handmill.hand.rotations import axis_angle_from_euler
from handmill.hand.skeleton import PALM, TIPS

# The three joints of each finger within `hand_pose`, and the hinges among their nine Euler angles.
_POSE_JOINTS = np.array(TO_OPENPOSE[1:]).reshape(5, 4)[:, :3] - 1
_HINGES = [0, 1, 2, 3, 4, 6]
_THUMB_ROLL = np.radians(60)  # how far the thumb's nail is turned from the back of the hand


@lru_cache(maxsize=8)
def rest_joints(model: HandModel) -> Float[np.ndarray, "21 11 3"]:
    """The joints of the flat hand: at mean shape, then their motion for each beta."""
    joints = np.concatenate([model.joint_template[..., None], model.joint_shapedirs], axis=-1)
    tips = np.concatenate([model.v_template[model.tips, :, None], model.shapedirs[model.tips]], axis=-1)
    return _read_only(np.concatenate([joints, tips], dtype=float)[list(TO_OPENPOSE)].mT)


def palm_centre(model: HandModel) -> Float[np.ndarray, "11 3"]:
    """The mean of the wrist and the knuckles, in the same form."""
    return rest_joints(model)[PALM].mean(axis=0)


@lru_cache(maxsize=8)
def finger_axes(model: HandModel) -> Float[np.ndarray, "5 3 3"]:
    """Each finger's x, y and z axis, as rows."""
    joints = rest_joints(model)[:, 0]
    x = _unit(joints[TIPS - 3] - joints[TIPS])
    z = _unit(np.cross(x, [0, 1, 0]))
    z[0] = Rotation.from_rotvec(_THUMB_ROLL * x[0]).apply(z[0])
    return _read_only(np.stack([x, np.cross(z, x), z], axis=1))


def pose_from_angles(
    axes: Float[np.ndarray, "5 3 3"], angles: Float[np.ndarray, "hands 30"]
) -> Float[np.ndarray, "hands 45"]:
    euler = np.zeros((len(angles), 5, 9), angles.dtype)
    euler[..., _HINGES] = angles.reshape(-1, 5, 6)
    local = axis_angle_from_euler(np.moveaxis(euler.reshape(-1, 5, 3, 3), -1, 0))
    pose = np.empty((len(angles), 15, 3), angles.dtype)
    pose[:, _POSE_JOINTS] = local @ axes.astype(local.dtype)
    return pose.reshape(-1, 45)


def angles_from_pose(
    axes: Float[np.ndarray, "5 3 3"], hand_pose: Float[np.ndarray, "hands 45"]
) -> Float[np.ndarray, "hands 30"]:
    """The nearest angles: rotations that a finger has no hinge for are dropped."""
    local = hand_pose.reshape(-1, 15, 3)[:, _POSE_JOINTS] @ axes.mT.astype(hand_pose.dtype)
    x, y, z = np.moveaxis(local, -1, 0)
    angle = np.sqrt(x * x + y * y + z * z) + 1e-12
    w, (x, y, z) = np.cos(angle / 2), np.sin(angle / 2) / angle * np.stack([x, y, z])
    flexion = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    abduction = np.arcsin((2 * (w * y - z * x)).clip(-1, 1))
    twist = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    return np.stack([flexion, abduction, twist], axis=-1).reshape(-1, 5, 9)[..., _HINGES].reshape(-1, 30)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
