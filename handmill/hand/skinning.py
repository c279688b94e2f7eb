"""From parameters to meshes and joints, for the open hand and MANO, on NumPy arrays and torch tensors.

A right hand is exactly `smplx.MANO(use_pca=False, flat_hand_mean=True)`. A left hand is the right hand
posed with zero translation, mirrored in x, then moved by `translation`. Results are in camera space, in
metres, with joints in OpenPose order, and have the library, precision and device of `hand_pose`.

Inside, the hands are the last axis, so that 3x3 algebra is a few long vector operations.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, device, is_torch_namespace
from jaxtyping import Bool, Float

from handmill.hand.arrays import MESHES_IN_CACHE, Array, contiguous, row_slices
from handmill.hand.model import TO_OPENPOSE, HandModel
from handmill.hand.rotations import rotation_matrices

_SKELETONS_IN_CACHE = 512


class Mesh(NamedTuple):
    vertices: Float[Array, "hands 778 3"]
    joints: Float[Array, "hands 21 3"]


def pose_hand(
    model: HandModel,
    global_orient: Float[Array, "hands 3"],
    hand_pose: Float[Array, "hands 45"],
    betas: Float[Array, "hands 10"],
    translation: Float[Array, "hands 3"],
    is_left: Bool[Array, " hands"] | bool = False,
) -> Mesh:
    """The meshes and joints. A left mesh needs `model.faces[:, ::-1]` to keep its normals outward."""
    rig = _rig_like(model, hand_pose)
    mesh = Mesh(_empty(len(model.v_template), hand_pose), _empty(21, hand_pose))
    for rows, bones in _posed_blocks(rig, global_orient, hand_pose, betas, translation, is_left):
        _write(mesh.joints[rows], _joints(rig, bones))
        vertices = mesh.vertices[rows]
        for group in row_slices(vertices, MESHES_IN_CACHE):
            _write(vertices[group], _skin(rig.surface, bones.blend[group], bones.transforms[group]))
    return mesh


def pose_joints(
    model: HandModel,
    global_orient: Float[Array, "hands 3"],
    hand_pose: Float[Array, "hands 45"],
    betas: Float[Array, "hands 10"],
    translation: Float[Array, "hands 3"],
    is_left: Bool[Array, " hands"] | bool = False,
) -> Float[Array, "hands 21 3"]:
    """The joints of `pose_hand`, skinning only the fingertips."""
    rig = _rig_like(model, hand_pose)
    joints = _empty(21, hand_pose)
    for rows, bones in _posed_blocks(rig, global_orient, hand_pose, betas, translation, is_left):
        _write(joints[rows], _joints(rig, bones))
    return joints


def skin(
    rest: Float[Array, "hands 3 points"],
    weights: Float[Array, "16 points"],
    transforms: Float[Array, "#hands 3 4 16"],
) -> Float[Array, "hands 3 points"]:
    """Linear blend skinning."""
    hands, count = len(transforms), weights.shape[1]
    mixed = (transforms.reshape(hands, 12, 16) @ weights).reshape(hands, 3, 4, count)
    return array_namespace(rest).einsum("nijv,njv->niv", mixed[:, :, :3], rest) + mixed[:, :, 3]


@dataclass(frozen=True)
class _Points:
    """Vertices as a linear function of the blend values: 1, the betas, then any pose correctives."""

    basis: Float[Array, "blend 3*points"]
    weights: Float[Array, "16 points"]


@dataclass(frozen=True)
class _Rig:
    """A model's arrays in one library, precision and device."""

    joint_basis: Float[Array, "11 3*16"]
    surface: _Points
    tips: _Points
    has_correctives: bool


@dataclass(frozen=True)
class _Bones:
    blend: Float[Array, "hands blend"]
    transforms: Float[Array, "hands 3 4 16"]
    positions: Float[Array, "hands 3 16"]


def _rig_like(model: HandModel, like: Array) -> _Rig:
    return _rig(model, array_namespace(like), like.dtype, device(like))


@lru_cache(maxsize=16)
def _rig(model: HandModel, xp: Any, dtype: Any, place: Any) -> _Rig:
    def transposed(array: np.ndarray) -> Array:
        # A tensor cached in inference mode could never take part in a gradient.
        with xp.inference_mode(False) if is_torch_namespace(xp) else nullcontext():
            return xp.asarray(array.T.reshape(array.shape[-1], -1).copy(), dtype=dtype, device=place)

    correctives = [] if model.posedirs is None else [model.posedirs]
    basis = np.concatenate([model.v_template[..., None], model.shapedirs, *correctives], axis=-1)
    return _Rig(
        transposed(np.concatenate([model.joint_template[..., None], model.joint_shapedirs], axis=-1)),
        _Points(transposed(basis), transposed(model.weights)),
        _Points(transposed(basis[model.tips]), transposed(model.weights[model.tips])),
        has_correctives=bool(correctives),
    )


def _posed_blocks(
    rig: _Rig, global_orient: Array, hand_pose: Array, betas: Array, translation: Array, is_left: Array
) -> Iterator[tuple[slice, _Bones]]:
    xp = array_namespace(hand_pose)
    one = xp.ones((len(hand_pose), 1), dtype=hand_pose.dtype, device=device(hand_pose))
    x_sign = xp.where(xp.reshape(xp.asarray(is_left, dtype=xp.bool, device=device(one)), (-1, 1)), -one, one)
    columns = (global_orient, hand_pose, one, betas, translation, x_sign, one, one)
    for rows in row_slices(hand_pose, _SKELETONS_IN_CACHE):
        block = xp.astype(xp.concat([column[rows] for column in columns], axis=1), one.dtype, copy=False)
        yield rows, _pose_bones(rig, block[:, :48], block[:, 48:59], block[:, 59:62], block[:, 62:])


def _pose_bones(rig: _Rig, pose: Array, shape: Array, translation: Array, mirror: Array) -> _Bones:
    xp, hands = array_namespace(pose), len(pose)
    local = rotation_matrices(_hands_last(xp.permute_dims(xp.reshape(pose, (hands, 16, 3)), (0, 2, 1))))
    rest = _hands_last(xp.reshape(shape[:, None] @ rig.joint_basis, (hands, 3, 16)))
    rotations, positions = _chain(local, rest, _hands_last(mirror), _hands_last(translation))
    transforms = xp.concat([rotations, (positions - _rotate(rotations, rest))[:, None]], axis=1)
    if rig.has_correctives:
        bends = xp.permute_dims(local[:, :, 1:], (3, 2, 0, 1)) - xp.eye(
            3, dtype=pose.dtype, device=device(pose)
        )
        shape = xp.concat([shape, xp.reshape(bends, (hands, 135))], axis=1)
    return _Bones(shape, contiguous(xp.moveaxis(transforms, -1, 0)), xp.moveaxis(positions, -1, 0))


def _chain(
    local: Float[Array, "3 3 16 hands"],
    rest: Float[Array, "3 16 hands"],
    mirror: Float[Array, "3 hands"],
    translation: Float[Array, "3 hands"],
) -> tuple[Float[Array, "3 3 16 hands"], Float[Array, "3 16 hands"]]:
    """Each joint's rotation and position in camera space, walking down the five fingers together."""
    xp, parent = array_namespace(local), slice(0, 1)
    rotations = [mirror[:, None, None] * local[:, :, parent]]
    positions = [mirror[:, None] * rest[:, parent] + translation[:, None]]
    for level in (slice(1, 16, 3), slice(2, 16, 3), slice(3, 16, 3)):
        positions.append(positions[-1] + _rotate(rotations[-1], rest[:, level] - rest[:, parent]))
        rotations.append(_rotate(rotations[-1][:, :, None], local[:, :, level]))
        parent = level
    return _in_joint_order(xp, *rotations), _in_joint_order(xp, *positions)


def _in_joint_order(xp: Any, wrist: Array, *levels: Array) -> Array:
    fingers = xp.reshape(xp.stack(levels, axis=-2), (*wrist.shape[:-2], 15, wrist.shape[-1]))
    return xp.concat([wrist, fingers], axis=-2)


def _rotate(rotations: Float[Array, "3 3 *batch"], vectors: Float[Array, "3 *batch"]) -> Array:
    return (rotations * vectors).sum(1)


def _joints(rig: _Rig, bones: _Bones) -> Float[Array, "hands 3 21"]:
    tips = _skin(rig.tips, bones.blend, bones.transforms)
    return array_namespace(tips).concat([bones.positions, tips], axis=2)[:, :, list(TO_OPENPOSE)]


def _skin(points: _Points, blend: Array, transforms: Array) -> Float[Array, "hands 3 points"]:
    # One matrix product a hand: within a larger one, BLAS rounds a row according to its position.
    rest = (blend[:, None] @ points.basis).reshape(len(blend), 3, points.weights.shape[1])
    return skin(rest, points.weights, transforms)


def _write(out: Float[Array, "hands points 3"], points: Float[Array, "hands 3 points"]) -> None:
    for axis in range(3):  # much quicker than one transposing copy
        out[:, :, axis] = points[:, axis]


def _empty(points: int, like: Array) -> Float[Array, "hands points 3"]:
    return array_namespace(like).empty((len(like), points, 3), dtype=like.dtype, device=device(like))


def _hands_last(array: Array) -> Array:
    return contiguous(array_namespace(array).moveaxis(array, 0, -1))
