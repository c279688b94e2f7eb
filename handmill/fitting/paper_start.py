"""Where the paper's solver starts: an orientation and a position for a hand whose wrist is the origin."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation

from handmill.hand.camera import project
from handmill.hand.model import HandModel
from handmill.hand.rotations import align_rigidly
from handmill.hand.skeleton import PALM
from handmill.hand.skinning import pose_joints

Start = tuple[Float[np.ndarray, "hands 3"], Float[np.ndarray, "hands 3"]]

_OFF_PALM_WEIGHT = 0.1  # fingers move, but they tell the palm's two mirror-image tilts apart
_WEIGHTS = np.where(np.isin(np.arange(21), PALM), 1, _OFF_PALM_WEIGHT)
_VIEWS = Rotation.random(256, 0)


def wrist_relative_joints(
    model: HandModel, poses: Float[np.ndarray, "poses 45"]
) -> Float[np.ndarray, "poses 21 3"]:
    zeros = np.zeros((len(poses), 10))
    joints = pose_joints(model, zeros[:, :3], poses, zeros, zeros[:, :3])
    return joints - joints[:, :1]


def starts_from_2d(
    hands: Float[np.ndarray, "poses 21 3"],
    keypoints: Float[np.ndarray, "hands 21 2"],
    weights: Float[np.ndarray, "hands 21"],
    K: Float[np.ndarray, "hands 3 3"],
) -> tuple[
    Int[np.ndarray, "poses hands"], Float[np.ndarray, "poses hands 3"], Float[np.ndarray, "poses hands 3"]
]:
    """Each pose's index, orientation and wrist position, sorted for every hand by how well they match."""
    views = [_best_view(hand, keypoints, weights, K) for hand in hands]
    errors = []
    for hand, (orientation, wrist) in zip(hands, views, strict=True):
        pixels = project(hand @ Rotation.from_rotvec(orientation).as_matrix().mT + wrist[:, None], K)
        errors.append((weights * np.square(pixels - keypoints).sum(2)).sum(1))
    order = np.argsort(errors, axis=0)
    orientations, wrists = np.take_along_axis(np.stack(views, axis=1), order[None, ..., None], axis=1)
    return order, orientations, wrists


def _best_view(hand: np.ndarray, keypoints: np.ndarray, weights: np.ndarray, K: np.ndarray) -> Start:
    """The view that matches best under a 2D similarity, whose scale gives the depth by similar triangles.

    Points in the image plane are complex numbers here, so that a similarity is one product.
    """
    weights = _normalised(weights)
    rays = np.concatenate([keypoints, np.ones_like(keypoints[..., :1])], axis=2) @ np.linalg.inv(K).mT
    seen, outlines = rays[..., :2] @ [1, 1j], (hand @ _VIEWS.as_matrix().mT)[..., :2] @ [1, 1j]
    centre, outline_centres = (weights * seen).sum(1), weights @ outlines.T
    covariance = (weights * (seen - centre[:, None])) @ outlines.conj().T
    variance = weights @ np.abs(outlines.T) ** 2 - np.abs(outline_centres) ** 2
    best = np.arange(len(seen)), (np.abs(covariance) ** 2 / variance).argmax(1)
    similarity = covariance[best] / variance[best]
    wrist = centre - similarity * outline_centres[best]
    roll = Rotation.from_rotvec(np.angle(similarity)[:, None] * [0, 0, 1])
    position = np.stack([wrist.real, wrist.imag, np.ones(len(seen))], axis=1) / np.abs(similarity)[:, None]
    return (roll * _VIEWS[best[1]]).as_rotvec(), position


def start_from_3d(
    hand: Float[np.ndarray, "21 3"],
    joints: Float[np.ndarray, "hands 21 3"],
    weights: Float[np.ndarray, "hands 21"],
) -> Start:
    """The rigid motion that takes the hand closest to the joints."""
    rotations, positions = align_rigidly(hand, joints, _normalised(weights))
    return Rotation.from_matrix(rotations).as_rotvec(), positions


def _normalised(weights: np.ndarray) -> np.ndarray:
    weights = weights * _WEIGHTS
    return weights / weights.sum(1, keepdims=True)
