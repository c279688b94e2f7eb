"""The hand model with one person's shape, posed with the hinges that its derivatives need.

A pose is 36 numbers: a rotation vector, the wrist's position, and the 30 angles of `hand.hinges`. Bones keep
their lengths in any pose. The points are the 21 joints, then the vertices.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numba import njit

from handmill.hand.hinges import finger_axes
from handmill.hand.model import TO_OPENPOSE, HandModel
from handmill.hand.prior import PosePrior, pose_prior
from handmill.hand.render import vertex_normals
from handmill.hand.skeleton import TIPS

JOINTS, POSE_SIZE = 21, 36
ROTATION, WRIST, ANGLES = slice(0, 3), slice(3, 6), slice(6, 36)

# For each of a finger's hinges: which of its joints has it, and about which of the finger's axes it turns.
_HINGE_LEVELS, _HINGE_AXES = (0, 0, 0, 1, 1, 2), (2, 1, 0, 2, 1, 2)

Pose = Float[np.ndarray, "36"]


@dataclass(frozen=True, eq=False)
class Shape:
    """For what the betas cannot express, `joints_mm` moves each joint, and `skin_mm` each vertex outwards."""

    betas: Float[np.ndarray, "10"] = field(default_factory=lambda: np.zeros(10))
    joints_mm: Float[np.ndarray, "21 3"] = field(default_factory=lambda: np.zeros((JOINTS, 3)))
    skin_mm: Float[np.ndarray, "778"] = field(default_factory=lambda: np.zeros(778))


class Posed(NamedTuple):
    """`hinges` holds an axis and a point on it for each angle. The forearm lies along `forearm`."""

    points: Float[np.ndarray, "799 3"]
    normals: Float[np.ndarray, "799 3"]
    hinges: Float[np.ndarray, "30 2 3"]
    forearm: Float[np.ndarray, "3"]

    @property
    def joints(self) -> Float[np.ndarray, "21 3"]:
        return self.points[:JOINTS]


@dataclass(frozen=True, eq=False)
class Rig:
    model: HandModel
    shape: Shape = field(default_factory=Shape)

    @property
    def prior(self) -> PosePrior:
        return pose_prior(self.model)

    def posed(self, pose: Pose, rest: Float[np.ndarray, "799 3"] | None = None) -> Posed:
        """The points are linear in `rest`, which is by default this shape's flat hand."""
        rotation = cv2.Rodrigues(pose[ROTATION])[0]
        rest = self.rest if rest is None else rest
        motions, hinges = _move_bones(rest, self._axes, rotation, pose)
        return Posed(*_skin(rest, self._normals, self._weights, motions), hinges, rotation[:, 0].copy())

    @cached_property
    def rest(self) -> Float[np.ndarray, "799 3"]:
        skin = self.shape.skin_mm[:, None] * self._normals[JOINTS:]
        return self._shaped + np.vstack([self.shape.joints_mm, skin])

    @cached_property
    def beta_directions(self) -> Float[np.ndarray, "10 799 3"]:
        vertices = np.moveaxis(self.model.shapedirs, -1, 0)
        return np.stack([self._with_joints(each) for each in vertices])

    @cached_property
    def reach(self) -> Float[np.ndarray, "799 30"]:
        """How much of each point each hinge moves."""
        by_finger = self._weights[:, 1:].reshape(-1, 5, 4)
        beyond = by_finger[..., ::-1].cumsum(axis=-1)[..., ::-1]
        return np.ascontiguousarray(beyond[..., list(_HINGE_LEVELS)].reshape(-1, 30))

    @cached_property
    def _shaped(self) -> Float[np.ndarray, "799 3"]:
        return self._with_joints(self.model.v_template + self.model.shapedirs @ self.shape.betas)

    @cached_property
    def _normals(self) -> Float[np.ndarray, "799 3"]:
        return np.vstack([np.zeros((JOINTS, 3)), vertex_normals(self._shaped[JOINTS:], self.model.faces)])

    @cached_property
    def _weights(self) -> Float[np.ndarray, "799 21"]:
        """A bone has the number of the joint at its base."""
        of_vertices = np.pad(self.model.weights, ((0, 0), (0, 5)))[:, list(TO_OPENPOSE)]
        of_joints = np.eye(JOINTS)
        of_joints[TIPS] = of_vertices[self.model.tips]
        return np.ascontiguousarray(np.vstack([of_joints, np.where(of_vertices > 1e-6, of_vertices, 0)]))

    @cached_property
    def _axes(self) -> Float[np.ndarray, "5 3 3"]:
        return np.ascontiguousarray(finger_axes(self.model))

    def _with_joints(self, vertices_m: np.ndarray) -> Float[np.ndarray, "799 3"]:
        return 1000 * np.vstack([self.model.joint_regressor @ vertices_m, vertices_m], dtype=float)


def stepped(pose: Pose, step: Pose) -> Pose:
    """A step turns the hand about its wrist, and adds to the other values."""
    moved = pose + step
    turned = cv2.Rodrigues(step[ROTATION])[0] @ cv2.Rodrigues(pose[ROTATION])[0]
    moved[ROTATION] = cv2.Rodrigues(turned)[0][:, 0]
    return moved


@njit(cache=True, nogil=True)
def _move_bones(
    rest: np.ndarray, axes: np.ndarray, rotation: np.ndarray, pose: np.ndarray
) -> tuple[Float[np.ndarray, "21 3 4"], Float[np.ndarray, "30 2 3"]]:
    motions, hinges = np.zeros((JOINTS, 3, 4)), np.zeros((30, 2, 3))
    for i in range(3):
        motions[0, i, 3] = pose[3 + i]
        for j in range(3):
            motions[0, i, j] = rotation[i, j]
            motions[0, i, 3] -= rotation[i, j] * rest[0, j]
    for hinge in range(30):
        finger, index = divmod(hinge, 6)
        bone = 1 + 4 * finger + _HINGE_LEVELS[index]
        before = 0 if index == 0 else 1 + 4 * finger + _HINGE_LEVELS[index - 1]
        for i in range(3):
            hinges[hinge, 1, i] = motions[before, i, 3]
            for j in range(3):
                hinges[hinge, 0, i] += motions[before, i, j] * axes[finger, _HINGE_AXES[index], j]
                hinges[hinge, 1, i] += motions[before, i, j] * rest[bone, j]
        _turn(motions[before], hinges[hinge], pose[6 + hinge], motions[bone])
    return motions, hinges


@njit(cache=True, nogil=True)
def _turn(motion: np.ndarray, hinge: np.ndarray, angle: float, out: np.ndarray) -> None:
    """Follow a rigid motion with a turn about a hinge, by Rodrigues' formula."""
    cosine, sine, axis = np.cos(angle), np.sin(angle), hinge[0]
    for column in range(4):
        pivot = hinge[1, 0] * (column == 3), hinge[1, 1] * (column == 3), hinge[1, 2] * (column == 3)
        v = motion[0, column] - pivot[0], motion[1, column] - pivot[1], motion[2, column] - pivot[2]
        along = (axis[0] * v[0] + axis[1] * v[1] + axis[2] * v[2]) * (1 - cosine)
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            across = axis[j] * v[k] - axis[k] * v[j]
            out[i, column] = pivot[i] + cosine * v[i] + sine * across + along * axis[i]


@njit(cache=True, nogil=True, fastmath=True)
def _skin(
    rest: np.ndarray, rest_normals: np.ndarray, weights: np.ndarray, motions: Float[np.ndarray, "21 3 4"]
) -> tuple[np.ndarray, np.ndarray]:
    points, normals = np.zeros(rest.shape), np.zeros(rest.shape)
    for point in range(len(rest)):
        for bone in range(JOINTS):
            weight = weights[point, bone]
            if weight > 0:
                for i in range(3):
                    position, normal = motions[bone, i, 3], 0.0
                    for j in range(3):
                        position += motions[bone, i, j] * rest[point, j]
                        normal += motions[bone, i, j] * rest_normals[point, j]
                    points[point, i] += weight * position
                    normals[point, i] += weight * normal
    return points, normals
