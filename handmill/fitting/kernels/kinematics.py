"""Posing the 21 joints from a state.

The constant `rig` has, for each joint, the vectors of its bone: at mean shape, for each beta, and from the
joint to where the detector puts it. They lie along the axes of the bone's finger, or of the hand for the
wrist and the bones that leave it. The fingers' own axes and the angles' limits follow.
"""

import numpy as np
from jaxtyping import Float, Float32
from numba.extending import register_jitable

from handmill.fitting.kernels.lanes import ONE, ZERO
from handmill.fitting.kernels.memory import Memory
from handmill.fitting.kernels.records import ANGLES, BETAS, HINGES, JOINTS, STATE, offsets
from handmill.fitting.kernels.vectors import (
    Vector,
    add_scaled,
    add_turned,
    cosine_and_sine,
    cross,
    load,
    rotate,
    scaled,
    store,
)
from handmill.hand.prior import PosePrior
from handmill.hand.skeleton import PARENTS

_, SHIFT, SCALE, FIRST_ANGLE, FIRST_BETA = offsets(STATE)

BONE_VECTORS = BETAS + 2
_FINGER_AXES = JOINTS * BONE_VECTORS
LOWER_LIMITS = 3 * (_FINGER_AXES + 15)
UPPER_LIMITS = LOWER_LIMITS + ANGLES

# A posed hand in memory, counted in vectors: detected points, joints, hinge axes, then each bone's axes.
POSED_JOINTS, POSED_HINGES, POSED_AXES = JOINTS, 2 * JOINTS, 2 * JOINTS + ANGLES
POSED_SIZE = 3 * (POSED_AXES + 3 * JOINTS)


def pack(
    joints: Float[np.ndarray, "21 11 3"],
    origin: np.ndarray,
    axes: np.ndarray,
    offset_m: np.ndarray,
    prior: PosePrior,
) -> Float32[np.ndarray, " values"]:
    """The `rig` of a hand that turns about `origin`. See `hand.hinges` for the joints and axes."""
    bones = joints - np.concatenate([origin[None], joints[PARENTS[1:]]])
    for finger, frame in enumerate(axes):
        bones[2 + 4 * finger : 5 + 4 * finger] @= frame.T
    vectors = np.concatenate([bones, offset_m[:, None, None] * [1, 0, 0]], axis=1)
    return np.concatenate([vectors.ravel(), axes.ravel(), prior.lower, prior.upper], dtype=np.float32)


@register_jitable
def finger_and_level(joint: int) -> tuple[int, int]:
    """A finger's base is level 0 and its tip 3. No hinge moves the wrist, so it is level 0 too."""
    return max(joint - 1, 0) >> 2, max(joint - 1, 0) & 3


@register_jitable
def hinges_before(level: int) -> int:
    """How many of its hinges move a finger's joint: the three joints have three hinges, two and one."""
    return level * (7 - level) >> 1


@register_jitable
def pose(rig: np.ndarray, state: Memory, posed: Memory) -> None:
    quaternion, nothing = (state[0], state[1], state[2], state[3]), state[0] * ZERO
    one, origin = nothing + ONE, (nothing, nothing, nothing)
    palm = (
        rotate(quaternion, (one, nothing, nothing)),
        rotate(quaternion, (nothing, one, nothing)),
        rotate(quaternion, (nothing, nothing, one)),
    )
    wrist = _extend(rig, state, posed, 0, origin, palm)
    for finger in range(5):
        position = _extend(rig, state, posed, 1 + 4 * finger, wrist, palm)
        x = add_turned(origin, palm, load(rig, _FINGER_AXES + 3 * finger))
        y = add_turned(origin, palm, load(rig, _FINGER_AXES + 3 * finger + 1))
        z = cross(x, y)
        for level in range(3):
            hinge = finger * HINGES + hinges_before(level)
            x, y = _turn(state, posed, hinge, z, x, y)
            if level < 2:
                z, x = _turn(state, posed, hinge + 1, y, z, x)
            if level < 1:
                y, z = _turn(state, posed, hinge + 2, x, y, z)
            position = _extend(rig, state, posed, 2 + 4 * finger + level, position, (x, y, z))


@register_jitable(forceinline=True)
def _turn(
    state: Memory, posed: Memory, hinge: int, axis: Vector, a: Vector, b: Vector
) -> tuple[Vector, Vector]:
    """Turn `a` towards `b`, about a hinge's axis."""
    store(posed, POSED_HINGES + hinge, axis)
    cosine, sine = cosine_and_sine(state[FIRST_ANGLE + hinge])
    return add_scaled(scaled(cosine, a), sine, b), add_scaled(scaled(cosine, b), -sine, a)


@register_jitable(forceinline=True)
def _extend(rig: np.ndarray, state: Memory, posed: Memory, joint: int, parent: Vector, axes: tuple) -> Vector:
    """Place a joint at the end of its bone."""
    first = joint * BONE_VECTORS
    bone = add_scaled(load(rig, first), state[FIRST_BETA], load(rig, first + 1))
    for beta in range(1, BETAS):
        bone = add_scaled(bone, state[FIRST_BETA + beta], load(rig, first + 1 + beta))
    position = add_turned(parent, axes, bone)
    store(posed, POSED_JOINTS + joint, position)
    store(posed, joint, add_turned(position, axes, load(rig, first + 1 + BETAS)))
    store(posed, POSED_AXES + 3 * joint, axes[0])
    store(posed, POSED_AXES + 3 * joint + 1, axes[1])
    store(posed, POSED_AXES + 3 * joint + 2, axes[2])
    return position
