"""The hand model with one person's shape, posed together with what its derivatives need.

A pose is 36 numbers: a rotation vector, the wrist's position, and the 30 angles of `hand.hinges`. The points
are the 21 joints, then the vertices, without MANO's pose correctives.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numba import njit

from handmill.fitting.kernels import kinematics
from handmill.fitting.kernels.records import BETAS, JOINTS
from handmill.hand.hinges import finger_axes
from handmill.hand.model import TO_OPENPOSE, HandModel
from handmill.hand.prior import pose_prior
from handmill.hand.render import vertex_normals
from handmill.hand.skeleton import TIPS
from handmill.hand.skinning import skin

POSE_SIZE = 36
ROTATION, WRIST, ANGLES = slice(0, 3), slice(3, 6), slice(6, 36)

# The 16 bones are the palm, then three of each finger. Each turns about one joint.
_PIVOTS = np.delete(np.arange(JOINTS), TIPS)
_BONE_OF_VALUE = np.r_[[0] * 6, np.add.outer(3 * np.arange(5), [1, 1, 1, 2, 2, 3]).ravel()]
_MOVES_WITH = np.column_stack([np.ones(16), np.vstack([np.zeros(15), np.kron(np.eye(5), np.tri(3))])])

Pose = Float[np.ndarray, "36"]
Poses = Float[np.ndarray, "frames 36"]
Points = Float[np.ndarray, "799 3"]


@dataclass(frozen=True, eq=False)
class Shape:
    """For what the betas cannot express, `joints_mm` moves each joint, and `skin_mm` each vertex outwards."""

    betas: Float[np.ndarray, "10"] = field(default_factory=lambda: np.zeros(BETAS))
    joints_mm: Float[np.ndarray, "21 3"] = field(default_factory=lambda: np.zeros((JOINTS, 3)))
    skin_mm: Float[np.ndarray, "778"] = field(default_factory=lambda: np.zeros(778))


class Posed(NamedTuple):
    """A pose's value with the twist (w, v) moves a point p at the rate w x p + v, times its reach.

    That is exact for the joints, and close for a vertex that two bones share.
    """

    points: Points
    normals: Points
    transforms: Float[np.ndarray, "3 4 16"]
    twists: Float[np.ndarray, "6 36"]

    @property
    def joints(self) -> Float[np.ndarray, "21 3"]:
        return self.points[:JOINTS]


class Rig:
    """`rest` is the flat hand, and `reach` how much of each point each value of a pose moves."""

    def __init__(self, model: HandModel, shape: Shape | None = None) -> None:
        self.model, self.shape, self.prior = model, (shape := shape or Shape()), pose_prior(model)
        plain = with_joints(model, model.v_template + model.shapedirs @ shape.betas)
        self.normals = np.vstack([np.zeros((JOINTS, 3)), vertex_normals(plain[JOINTS:], model.faces)])
        self.rest = plain + np.vstack([shape.joints_mm, shape.skin_mm[:, None] * self.normals[JOINTS:]])
        of_joints = np.eye(JOINTS)[np.arange(JOINTS) - np.isin(np.arange(JOINTS), TIPS)][:, _PIVOTS]
        of_vertices = model.weights[:, np.take(TO_OPENPOSE, _PIVOTS)]
        self._weights = np.asfortranarray(np.vstack([of_joints, of_vertices]))
        self.is_palm = self._weights[:, 0] > 0.7
        self.reach = np.ascontiguousarray((self._weights @ _MOVES_WITH)[:, _BONE_OF_VALUE])
        self._points_and_normal_ends = np.array([self.rest.T, (self.rest + self.normals).T], order="C")
        joints = np.pad(self.rest[:JOINTS, None], ((0, 0), (0, BETAS), (0, 0)))
        self._skeleton = kinematics.pack(joints, joints[0], finger_axes(model), np.zeros(JOINTS), self.prior)
        self._frames = np.concatenate([[np.eye(3)], finger_axes(model).repeat(3, axis=0)])

    def posed(self, pose: Pose) -> Posed:
        _, transforms, twists = _pose_bones(self._skeleton, self._frames, self.rest, pose)
        points, ends = skin(self._points_and_normal_ends, self._weights.T, transforms[None])
        return Posed(points.T, (ends - points).T, transforms, twists)

    def joints(self, pose: Pose) -> Float[np.ndarray, "21 3"]:
        return _pose_bones(self._skeleton, self._frames, self.rest, pose)[0]

    def by_rest(
        self, posed: Posed, points: np.ndarray, slopes: np.ndarray, moves: Float[np.ndarray, "799 3 count"]
    ) -> Float[np.ndarray, "rows count"]:
        """How far each of some points goes along its slope, for each of several moves of the flat hand."""
        rotations, weights = posed.transforms[:, :3], self._weights[points, None]
        own = (np.tensordot(slopes, rotations, 1) * weights).sum(axis=2)
        # Moving a pivot takes the bones beyond it along as its parent is turned, and not as they are.
        beyond = np.tensordot(slopes, rotations @ np.linalg.inv(_MOVES_WITH).T, 1) * (weights @ _MOVES_WITH)
        return np.asarray((own[:, None] @ moves[points])[:, 0] - np.tensordot(beyond.mT, moves[_PIVOTS]))


def with_joints(model: HandModel, vertices_m: Float[np.ndarray, "778 axes"]) -> np.ndarray:
    return 1000 * np.vstack([model.joint_regressor @ vertices_m, vertices_m], dtype=float)


def stepped(pose: Pose, step: Pose) -> Pose:
    """A step turns the hand about its wrist, and adds to the other values."""
    moved = pose + step
    turned = cv2.Rodrigues(step[ROTATION])[0] @ cv2.Rodrigues(pose[ROTATION])[0]
    moved[ROTATION] = cv2.Rodrigues(turned)[0][:, 0]
    return moved


def step_between(start: Pose, end: Pose) -> Pose:
    step = end - start
    turn = cv2.Rodrigues(end[ROTATION])[0] @ cv2.Rodrigues(start[ROTATION])[0].T
    step[ROTATION] = cv2.Rodrigues(turn)[0][:, 0]
    return step


@njit(cache=True, nogil=True)
def _pose_bones(
    skeleton: np.ndarray, frames: np.ndarray, rest: np.ndarray, pose: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The joints, transforms and twists, by the kernels' chain: on one hand it is far quicker than NumPy."""
    state, memory = np.zeros(kinematics.FIRST_BETA + BETAS), np.empty(kinematics.POSED_SIZE)
    half = np.sqrt((pose[:3] ** 2).sum()) / 2
    state[0], state[1:4] = np.cos(half), pose[:3] * np.sinc(half / np.pi) / 2
    state[kinematics.FIRST_ANGLE : kinematics.FIRST_BETA] = pose[6:]
    kinematics.pose(skeleton, state, memory)
    vectors, transforms, twists = memory.reshape(-1, 3), np.zeros((3, 4, 16)), np.zeros((6, POSE_SIZE))
    joints = vectors[:JOINTS] + pose[3:6]
    for bone, pivot in enumerate(_PIVOTS):
        axes = kinematics.POSED_AXES + 3 * (pivot + (bone > 0))
        transforms[:, :3, bone] = rotation = vectors[axes : axes + 3].T @ frames[bone]
        transforms[:, 3, bone] = joints[pivot] - rotation @ rest[pivot]
    twists[:, :6], twists[:3, 6:] = np.eye(6), vectors[kinematics.POSED_HINGES : kinematics.POSED_AXES].T
    twists[3:] += np.cross(joints[_PIVOTS[_BONE_OF_VALUE]], twists[:3].T).T
    return joints, transforms, twists
