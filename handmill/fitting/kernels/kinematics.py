"""Posing the 21 joints from a state.

The constant `rig` has, for each joint, the vectors of its bone: at mean shape, for each beta, and from the
joint to where the detector puts it. They lie along the axes of the bone's finger, or of the hand for the
wrist and the bones that leave it. The fingers' own axes and the angles' limits follow.
"""

import numpy as np
from numba.extending import register_jitable

from handmill.fitting.kernels.lanes import ONE, ZERO, Memory, after
from handmill.fitting.kernels.records import ANGLES, BETAS, HINGES, JOINTS, STATE, offsets
from handmill.fitting.kernels.vectors import add_scaled, add_turned, cosine_and_sine, load, rotate, store

_, SHIFT, SCALE, FIRST_ANGLE, FIRST_BETA = offsets(STATE)

BONE_VECTORS = BETAS + 2
_FINGER_AXES = JOINTS * BONE_VECTORS
LOWER_LIMITS = 3 * (_FINGER_AXES + 15)
UPPER_LIMITS = LOWER_LIMITS + ANGLES

# A posed hand in memory, counted in vectors: detected points, joints, hinge axes, then each bone's axes.
POSED_JOINTS, POSED_HINGES, _POSED_FRAMES = JOINTS, 2 * JOINTS, 2 * JOINTS + ANGLES
POSED_SIZE = 3 * (_POSED_FRAMES + 3 * JOINTS)


@register_jitable
def frame_of(posed: Memory, joint: int) -> Memory:
    """The axes of the bone that ends at `joint`."""
    return after(posed, 3 * (_POSED_FRAMES + 3 * joint))


@register_jitable
def pose(rig: np.ndarray, state: Memory, posed: Memory) -> None:
    quaternion = state[0], state[1], state[2], state[3]
    palm, nothing = frame_of(posed, 0), state[0] * ZERO
    one = nothing + ONE
    store(palm, 0, rotate(quaternion, (one, nothing, nothing)))
    store(palm, 1, rotate(quaternion, (nothing, one, nothing)))
    store(palm, 2, rotate(quaternion, (nothing, nothing, one)))
    origin = nothing, nothing, nothing
    for joint in range(JOINTS):
        finger, level = divmod(joint - 1, 4)
        frame = frame_of(posed, joint)
        if joint > 0:
            _inherit_frame(rig, posed, joint, origin)
            # The joints of a finger have three hinges, two and one: flexion, abduction, twist.
            for hinge in range(4 - level if level else 0):
                angle = finger * HINGES + hinges_before(level - 1) + hinge
                store(posed, POSED_HINGES + angle, load(frame, 2 - hinge))
                _turn(frame, 2 - hinge, state[FIRST_ANGLE + angle])
        parent = load(posed, POSED_JOINTS + (joint - 1 if level else 0)) if joint else origin
        _extend(rig, state, posed, joint, parent)


@register_jitable
def hinges_before(level: int) -> int:
    """How many of a finger's hinges move its joint `level`, where the base is 0 and the tip 3."""
    return level * (7 - level) // 2


@register_jitable
def _inherit_frame(rig: np.ndarray, posed: Memory, joint: int, origin: tuple) -> None:
    finger, level = divmod(joint - 1, 4)
    frame, source = frame_of(posed, joint), frame_of(posed, joint - 1 if level else 0)
    for axis in range(3):
        if level == 1:
            store(frame, axis, add_turned(origin, source, load(rig, _FINGER_AXES + 3 * finger + axis)))
        else:
            store(frame, axis, load(source, axis))


@register_jitable
def _turn(frame: Memory, axis: int, angle: float) -> None:
    cosine, sine = cosine_and_sine(angle)
    first, second = 3 * ((axis + 1) % 3), 3 * ((axis + 2) % 3)
    for k in range(3):
        a, b = frame[first + k], frame[second + k]
        frame[first + k], frame[second + k] = cosine * a + sine * b, cosine * b - sine * a


@register_jitable
def _extend(rig: np.ndarray, state: Memory, posed: Memory, joint: int, parent: tuple) -> None:
    first, frame = joint * BONE_VECTORS, frame_of(posed, joint)
    bone = add_scaled(load(rig, first), state[FIRST_BETA], load(rig, first + 1))
    for beta in range(1, BETAS):
        bone = add_scaled(bone, state[FIRST_BETA + beta], load(rig, first + 1 + beta))
    position = add_turned(parent, frame, bone)
    store(posed, POSED_JOINTS + joint, position)
    store(posed, joint, add_turned(position, frame, load(rig, first + 1 + BETAS)))
