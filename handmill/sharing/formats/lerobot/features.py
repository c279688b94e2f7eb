"""What a frame of an episode holds, apart from its picture. docs/exports.md describes each feature.

A policy cannot take NaN, so what is absent or unknown is zero, or no rotation, and a mask says so.
"""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from handmill.hand.skeleton import FINGERS, JOINT_NAMES, TIPS
from handmill.motion.gaps import FILLED
from handmill.sharing.timeline import SIDES, camera_from_hand

COLUMNS = ("state", "joints_3d", "global_orient", "uncertainty_mm", "world_from_camera", "K")
# The wrist's axes in the hand at rest, by side: x out of the palm and z along the fingers, as robot hands'.
_HAND_FROM_WRIST = Rotation.from_matrix(
    [[[0, 0, 1], [-1, 0, 0], [0, -1, 0]], [[0, 0, -1], [-1, 0, 0], [0, 1, 0]]]
)
_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")


def _names(*parts: Sequence[str]) -> list[str]:
    return ["_".join(each).replace(" ", "_") for each in product(*parts)]


_STATE = _names(SIDES, [*_names(["wrist", "wrist_x_axis", "wrist_y_axis", *FINGERS], "xyz")])
# The names of each feature's values.
VECTORS = {
    "observation.state": _STATE,
    "action": _STATE,
    "observation.present": list(SIDES),
    "observation.filled_in": list(SIDES),
    "observation.uncertainty_mm": list(SIDES),
    "observation.wrists.camera": _names(SIDES, _POSE),
    "observation.wrists.world": _names(SIDES, _POSE),
    "observation.fingertips.camera": _names(SIDES, FINGERS, "xyz"),
    "observation.fingertips.world": _names(SIDES, FINGERS, "xyz"),
    "observation.joints.camera": _names(SIDES, JOINT_NAMES, "xyz"),
    "observation.world_from_camera": list(_POSE),
    "observation.world_known": ["world_known"],
    "observation.intrinsics": ["fx", "fy", "cx", "cy"],
}


def vectors(
    arrays: Mapping[str, np.ndarray], video_from_frame: Float[np.ndarray, "3 3"]
) -> dict[str, Float[np.ndarray, "frames values"]]:
    """The `VECTORS` of one episode, from its `COLUMNS`."""
    is_present, joints = arrays["state"] > 0, np.nan_to_num(arrays["joints_3d"])
    wrists, tips = _wrists(arrays["global_orient"], joints), joints[:, :, TIPS]
    is_known = np.isfinite(arrays["world_from_camera"]).all(axis=(1, 2))
    world, is_placed = np.nan_to_num(arrays["world_from_camera"])[:, None], is_present & is_known[:, None]
    world_tips = tips @ world[..., :3, :3].mT + world[..., None, :3, 3]
    state = np.concatenate([wrists[..., :3, [3, 0, 1]].mT, tips], axis=2) * is_present[..., None, None]
    K = video_from_frame @ arrays["K"]
    values = {
        "observation.state": state,
        "action": _next(state, is_present),
        "observation.present": is_present,
        "observation.filled_in": arrays["state"] == FILLED,
        "observation.uncertainty_mm": np.nan_to_num(arrays["uncertainty_mm"]),
        "observation.wrists.camera": _poses(wrists, is_present),
        "observation.wrists.world": _poses(world @ wrists, is_placed),
        "observation.fingertips.camera": tips,
        "observation.fingertips.world": world_tips * is_placed[..., None, None],
        "observation.joints.camera": joints,
        "observation.world_from_camera": _poses(world, is_known[:, None]),
        "observation.world_known": is_known,
        "observation.intrinsics": K[:, [0, 1, 0, 1], [0, 1, 2, 2]],
    }
    return {name: values[name].reshape(len(state), -1).astype(np.float32) for name in VECTORS}


def _wrists(global_orient: np.ndarray, joints: np.ndarray) -> Float[np.ndarray, "frames 2 4 4"]:
    poses = np.tile(np.eye(4), (len(joints), 2, 1, 1))
    for side in range(2):
        turn = camera_from_hand(np.nan_to_num(global_orient[:, side]), side) * _HAND_FROM_WRIST[side]
        poses[:, side, :3, :3], poses[:, side, :3, 3] = turn.as_matrix(), joints[:, side, 0]
    return poses


def _poses(
    matrices: Float[np.ndarray, "frames poses 4 4"], is_valid: Bool[np.ndarray, "frames poses"]
) -> Float[np.ndarray, "frames poses 7"]:
    """A position and a quaternion, whose sign does not jump from one frame to the next."""
    matrices = np.where(is_valid[..., None, None], matrices, np.eye(4))
    turns = Rotation.from_matrix(matrices[..., :3, :3].reshape(-1, 3, 3)).as_quat(canonical=True)
    turns = turns.reshape(*is_valid.shape, 4)
    for pose, rows in enumerate(is_valid.T):
        own = turns[rows, pose]
        own[1:] *= np.cumprod(np.where((own[1:] * own[:-1]).sum(axis=1) < 0, -1, 1))[:, None]
        turns[rows, pose] = own
    return np.concatenate([matrices[..., :3, 3], turns], axis=-1)


def _next(
    state: Float[np.ndarray, "frames 2 points 3"], is_present: Bool[np.ndarray, "frames 2"]
) -> np.ndarray:
    """Each hand's next state. One that is about to leave, or whose episode ends, stays as it is."""
    action, goes_on = state.copy(), is_present[:-1] & is_present[1:]
    action[:-1][goes_on] = state[1:][goes_on]
    return action
