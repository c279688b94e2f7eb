"""From Anny's rig to MANO's: pivots where keypoints are labelled, flat fingers, and a joint regressor.

Lengths are in millimetres, and joints are in OpenPose order.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from handmill.hand.skeleton import BONES, TIPS

BASES = TIPS - 3
MIN_WEIGHT = 0.01
SPREAD = 0.6  # how much of the fan of Anny's fingers remains


def move_pivots(
    vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """The skinning weights for `joints + moves`: each joint's border slides along with it."""
    beyond = np.zeros_like(weights)  # the share of a vertex that turns with a joint
    for base in BASES:
        for joint in range(base, base + 3):
            share = weights[:, joint : base + 3].sum(1)
            bone = joints[joint + 1] - joints[joint]
            slide = bone * (moves[joint] @ bone) / (bone @ bone)
            reach = np.exp(-(np.square(np.linalg.norm(vertices - joints[joint], axis=1) / 35) ** 2))
            slid = _sample(vertices, share, vertices - reach[:, None] * slide)
            beyond[:, joint] = (share + slid - _sample(vertices, share, vertices)).clip(0, 1)
    moved = np.c_[1 - beyond[:, BASES].sum(1), (beyond - np.roll(beyond, -1, axis=1))[:, 1:]]
    moved[:, TIPS] = 0
    moved = _keep_fingers_apart(moved, weights)
    moved[moved < MIN_WEIGHT] = 0
    return moved / moved.sum(1, keepdims=True)


def _sample(vertices: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    distances = cdist(points, vertices, "sqeuclidean")
    kernel = np.exp((distances.min(1, keepdims=True) - distances) / (2 * 3.5**2))
    return kernel @ values / kernel.sum(1)


def _keep_fingers_apart(moved: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sampling in space leaks weight between neighbouring fingers; only the palm's skin may change owner."""
    for base in BASES:
        own = weights[:, base : base + 3].sum(1)
        share = moved[:, base : base + 3].sum(1)
        moved[:, base : base + 3] *= np.minimum(1, (own + weights[:, 0]) / np.maximum(share, 1e-9))[:, None]
    return moved


def straighten(
    vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All people's hands with the four fingers straight, in the plane of the palm. The thumb stays."""
    mean, new_joints = joints.mean(0), joints.copy()
    new_vertices = vertices * weights[:, :5].sum(1, keepdims=True)
    for base in BASES[1:]:
        direction = (mean[base + 3] - mean[base]) * (1, 0, SPREAD)
        for joint in range(base, base + 3):
            turn = Rotation.align_vectors(direction, mean[joint + 1] - mean[joint])[0].as_matrix().T
            old, new, own = joints[:, joint, None], new_joints[:, joint, None], weights[:, joint] > 0
            new_vertices[:, own] += weights[own, joint, None] * ((vertices[:, own] - old) @ turn + new)
            new_joints[:, joint + 1] = ((joints[:, joint + 1, None] - old) @ turn + new)[:, 0]
    return new_vertices, new_joints


def follow_joints(vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The matrix (vertices, 21) that stretches the skin along with displaced joints."""
    palm = [0, *BASES]
    # Interpolation with a distance kernel, plus a constant, over the joints of the palm.
    system = np.block([[cdist(joints[palm], joints[palm]), np.ones((6, 1))], [np.ones(6), 0]])
    over_palm = np.c_[cdist(vertices, joints[palm]), np.ones(len(vertices))] @ np.linalg.inv(system)
    follow = np.zeros_like(weights)
    follow[:, palm] = weights[:, :1] * over_palm[:, :6]
    for start, end in BONES[BONES[:, 0] > 0]:
        bone = joints[end] - joints[start]
        along = ((vertices - joints[start]) @ bone / (bone @ bone)).clip(0, 1)
        follow[:, start] += weights[:, start] * (1 - along)
        follow[:, end] += weights[:, start] * along
    return follow


def fit_regressor(vertices: np.ndarray, joints: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """For each joint, a convex mix of nearby vertices that gives it in all the examples.

    The first example is the template, which decides what is near.
    """
    regressor = np.zeros((joints.shape[1], vertices.shape[1]))
    for joint, row in enumerate(regressor):
        distance = np.linalg.norm(vertices[0] - joints[0, joint], axis=1)
        near = distance.argsort()[:60]
        offsets = (vertices[:, near] - joints[:, joint, None]) * importance[:, None, None]
        system = np.r_[offsets.mT.reshape(-1, len(near)), np.diag(0.03 * distance[near]), [[1e3] * len(near)]]
        row[near] = nnls(system, np.r_[np.zeros(len(system) - 1), 1e3])[0]
    return regressor / regressor.sum(1, keepdims=True)
