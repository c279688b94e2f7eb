"""Skeletons measured on people, which Anny's rig for animation is brought into line with."""

from pathlib import Path

import numpy as np

from handmill.hand.metrics import align_similarity
from handmill.hand.skeleton import BONES, TIPS

_PALM = [0, *(TIPS - 3)]


def tracked_poses(folder: Path) -> np.ndarray:
    """A headset's skeleton, whose joints are the anatomical pivots (Stewart Smith's handy.js, MIT)."""
    return np.load(folder / "quest_poses.npz")["joints_mm"]


def marker_poses(folder: Path) -> np.ndarray:
    """The first person of the NYU hand dataset (Tompson et al. 2014, CC BY 4.0), labelled by markers."""
    nyu = np.load(folder / "nyu.npz")
    return nyu["joints_mm"][nyu["subject"] == 0]


def flattened(poses: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The palm and bone lengths of `poses`, at the size of the flat hand `like` and with its directions."""
    lengths, own_lengths = _lengths(poses).mean(axis=0), _lengths(like)
    palm = align_similarity(poses[:, _PALM], np.broadcast_to(like[_PALM], (len(poses), 6, 3))).mean(axis=0)
    joints = np.zeros((21, 3))
    for (start, end), length, own_length in zip(BONES, lengths, own_lengths, strict=True):
        bone = palm[_PALM.index(end)] - palm[0] if end in _PALM else (like[end] - like[start]) / own_length
        joints[end] = joints[start] + bone * length / np.linalg.norm(bone)
    return like[0] + joints * own_lengths.sum() / lengths.sum()


def _lengths(joints: np.ndarray) -> np.ndarray:
    return np.linalg.norm(joints[..., BONES[:, 1], :] - joints[..., BONES[:, 0], :], axis=-1)
