"""Where the paper's solver starts: the orientation and the wrist's position that suit the mean hand."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.hand.skeleton import PALM

Start = tuple[Float[np.ndarray, "hands 3"], Float[np.ndarray, "hands 3"]]

_OFF_PALM_WEIGHT = 0.1  # fingers move, but they tell the palm's two mirror-image tilts apart
_WEIGHTS = np.where(np.isin(np.arange(21), PALM), 1, _OFF_PALM_WEIGHT)
_VIEWS = Rotation.random(256, 0)


def start_from_2d(
    hand: Float[np.ndarray, "21 3"],
    keypoints: Float[np.ndarray, "hands 21 2"],
    weights: Float[np.ndarray, "hands 21"],
    K: Float[np.ndarray, "hands 3 3"],
) -> Start:
    """The view whose outline matches best under a 2D similarity; its scale gives the depth by similar triangles.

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
    orientations, positions = [], []
    for target, weight in zip(joints, _normalised(weights), strict=True):
        rotation = Rotation.align_vectors(target - weight @ target, hand - weight @ hand, weight)[0]
        orientations.append(rotation.as_rotvec())
        positions.append(weight @ (target - rotation.apply(hand)))
    return np.array(orientations), np.array(positions)


def _normalised(weights: np.ndarray) -> np.ndarray:
    weights = weights * _WEIGHTS
    return weights / weights.sum(1, keepdims=True)
