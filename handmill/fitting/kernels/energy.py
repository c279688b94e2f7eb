"""The cost of a state, and its Gauss-Newton normal equations from analytic Jacobians.

The unknowns are a small rotation, the shift, the scale's logarithm, the angles and the betas: unknown `i`
moves value `i + 1` of the state. The equations are a lower triangle, row by row, with the gradient as one
more row. Five further rows hold the derivatives of the fingertips' depths.
"""

import math

import numpy as np
from numba.extending import register_jitable

from handmill.fitting.kernels import kinematics
from handmill.fitting.kernels.kinematics import FIRST_ANGLE, FIRST_BETA, SCALE, SHIFT
from handmill.fitting.kernels.lanes import ONE, ZERO, Memory, Real, after, if_less
from handmill.fitting.kernels.records import ANGLES, BETAS, HINGES, JOINTS, STATE, TARGET, offsets, size
from handmill.fitting.kernels.vectors import Vector, add_turned, cross, load, store, subtract

_, WEIGHTS, DEPTH_WEIGHTS, _PERSPECTIVE, _SCALE_STIFFNESS, _POSE_STIFFNESS, _SHAPE_STIFFNESS, _SHAPE = (
    offsets(TARGET)
)
UNKNOWNS = size(STATE) - 1
EQUATION_ROWS = UNKNOWNS + 6

# A finger's Jacobian has 12 rows. Its columns are the rigid unknowns, its hinges, the betas and the residual.
_RIGID = FIRST_ANGLE - 1
_COLUMNS = _RIGID + HINGES + BETAS + 1
JACOBIAN_SIZE = 12 * _COLUMNS + 6 * BETAS

_OUTLIER = np.float32(8)  # the squared residual, in variances, from which a point starts to lose weight
_FOUR = np.float32(4)
_LIMIT_STIFFNESS = np.float32(1 / 0.05**2)
_NEAREST = np.float32(0.2)  # keeps a trial state's points in front of the camera


@register_jitable
def row(index: int) -> int:
    """Where a row of a lower triangle starts."""
    return index * (index + 1) >> 1


@register_jitable
def misfit(state: Memory, posed: Memory, target: Memory) -> Real:
    total = ZERO
    for joint in range(JOINTS):
        _, _, _, across, along = _observe(state, posed, target, joint)
        total += math.sqrt(math.sqrt(across)) + math.sqrt(math.sqrt(along)) - ONE - ONE
    return _FOUR * _OUTLIER * total


@register_jitable
def _observe(
    state: Memory, posed: Memory, target: Memory, joint: int
) -> tuple[Vector, Vector, Real, Real, Real]:
    """A point's appearance, residual and magnification, and the arguments of its two robust losses."""
    x, y, z = load(posed, joint)
    scale = state[SCALE]
    distance = ONE + target[_PERSPECTIVE] * scale * z
    zoom = ONE / if_less(distance, _NEAREST, _NEAREST, distance)
    seen = (
        (scale * x + state[SHIFT]) * zoom,
        (scale * y + state[SHIFT + 1]) * zoom,
        scale * z + state[SHIFT + 2],
    )
    error = subtract(seen, load(target, joint))
    across = ONE + (error[0] * error[0] + error[1] * error[1]) * target[WEIGHTS + joint] * (ONE / _OUTLIER)
    along = ONE + error[2] * error[2] * target[DEPTH_WEIGHTS + joint] * (ONE / _OUTLIER)
    return seen, error, zoom, across, along


@register_jitable
def prior_cost(rig: np.ndarray, state: Memory, target: Memory, component: Memory, slope: Memory) -> Real:
    """The cost of the pose and the shape. Leaves half its gradient in `slope`, which is laid out as a state."""
    total = ZERO
    for i in range(ANGLES):
        precision, offset = after(component, ANGLES + row(i)), state[FIRST_ANGLE + i] - component[i]
        pull = precision[i] * offset
        for j in range(i):
            pull += precision[j] * (state[FIRST_ANGLE + j] - component[j])
            slope[FIRST_ANGLE + j] += precision[j] * offset
        slope[FIRST_ANGLE + i] = pull
    for i in range(ANGLES):
        pull, excess = target[_POSE_STIFFNESS] * slope[FIRST_ANGLE + i], _beyond_limits(rig, state, i)
        total += pull * (state[FIRST_ANGLE + i] - component[i]) + _LIMIT_STIFFNESS * excess * excess
        slope[FIRST_ANGLE + i] = pull + _LIMIT_STIFFNESS * excess
    for i in range(BETAS):
        offset = state[FIRST_BETA + i] - target[_SHAPE + i]
        slope[FIRST_BETA + i] = target[_SHAPE_STIFFNESS] * offset
        total += slope[FIRST_BETA + i] * offset
    return total


@register_jitable
def _beyond_limits(rig: np.ndarray, state: Memory, index: int) -> Real:
    angle = state[FIRST_ANGLE + index]
    lower, upper = rig[kinematics.LOWER_LIMITS + index], rig[kinematics.UPPER_LIMITS + index]
    return angle - if_less(angle, lower, lower, if_less(angle, upper, angle, upper))


@register_jitable
def start_with_prior(
    rig: np.ndarray, state: Memory, target: Memory, component: Memory, slope: Memory, equations: Memory
) -> None:
    for i in range(row(EQUATION_ROWS)):
        equations[i] = ZERO
    equations[row(SCALE - 1) + SCALE - 1] = target[_SCALE_STIFFNESS]
    for i in range(ANGLES):
        line, precision = after(equations, row(_RIGID + i) + _RIGID), after(component, ANGLES + row(i))
        for j in range(i + 1):
            line[j] = target[_POSE_STIFFNESS] * precision[j]
        excess = _beyond_limits(rig, state, i)
        line[i] += if_less(ZERO, excess * excess, _LIMIT_STIFFNESS, ZERO)
    for i in range(FIRST_BETA - 1, UNKNOWNS):
        equations[row(i) + i] = target[_SHAPE_STIFFNESS]
    for i in range(_RIGID, UNKNOWNS):
        equations[row(UNKNOWNS) + i] = slope[i + 1]


@register_jitable
def add_points(
    rig: np.ndarray, state: Memory, posed: Memory, target: Memory, jacobian: Memory, equations: Memory
) -> None:
    """Add the targets' terms a finger at a time, since a finger's points depend on no other's hinges."""
    wrist_motion, motion = after(jacobian, 12 * _COLUMNS), after(jacobian, 12 * _COLUMNS + 3 * BETAS)
    for joint in range(JOINTS):
        finger, level = divmod(joint - 1, 4) if joint else (0, 0)
        frame = kinematics.frame_of(posed, joint)
        for beta in range(BETAS):
            nothing = state[0] * ZERO
            parent = load(motion if level else wrist_motion, beta) if joint else (nothing, nothing, nothing)
            moved = add_turned(parent, frame, load(rig, joint * kinematics.BONE_VECTORS + 1 + beta))
            store(motion if joint else wrist_motion, beta, moved)
        rows = after(jacobian, 3 * level)
        _point_motions(posed, joint, finger, level, motion if joint else wrist_motion, rows)
        if level == 3:
            for column in range(_COLUMNS - 1):
                equations[row(UNKNOWNS + 1 + finger) + _unknown(column, finger)] = rows[12 * column + 2]
        _project_motions(state, posed, target, joint, rows)
        if joint == 0:
            _accumulate_wrist(jacobian, equations)
        elif level == 3:
            _accumulate_finger(jacobian, finger, equations)


@register_jitable
def _unknown(column: int, finger: int) -> int:
    if column < _RIGID:
        return column
    return column + (finger * HINGES if column < _RIGID + HINGES else ANGLES - HINGES)


@register_jitable
def _point_motions(
    posed: Memory, joint: int, finger: int, level: int, by_shape: Memory, rows: Memory
) -> None:
    """How each unknown moves a point of the turned hand, in metres."""
    x, y, z = point = load(posed, joint)
    nothing = x * ZERO
    for column in range(_COLUMNS):
        store(rows, 4 * column, (nothing, nothing, nothing))
    store(rows, 0, (nothing, -z, y))
    store(rows, 4, (z, nothing, -x))
    store(rows, 8, (-y, x, nothing))
    store(rows, 4 * (SCALE - 1), point)
    for pivot in range(level):
        lever = subtract(point, load(posed, kinematics.POSED_JOINTS + 1 + 4 * finger + pivot))
        for hinge in range(kinematics.hinges_before(pivot), kinematics.hinges_before(pivot + 1)):
            axis = load(posed, kinematics.POSED_HINGES + finger * HINGES + hinge)
            store(rows, 4 * (_RIGID + hinge), cross(axis, lever))
    for beta in range(BETAS):
        store(rows, 4 * (_RIGID + HINGES + beta), load(by_shape, beta))


@register_jitable
def _project_motions(state: Memory, posed: Memory, target: Memory, joint: int, rows: Memory) -> None:
    """Turn a point's motions into the weighted derivatives of its residual."""
    seen, error, zoom, across, along = _observe(state, posed, target, joint)
    weight = math.sqrt(target[WEIGHTS + joint] * math.sqrt(math.sqrt(across)) / across)
    depth_weight = math.sqrt(target[DEPTH_WEIGHTS + joint] * math.sqrt(math.sqrt(along)) / along)
    gain, depth_gain = weight * zoom * state[SCALE], depth_weight * state[SCALE]
    slant_x, slant_y = seen[0] * target[_PERSPECTIVE], seen[1] * target[_PERSPECTIVE]
    for column in range(_COLUMNS - 1):
        x, y, z = load(rows, 4 * column)
        store(rows, 4 * column, (gain * (x - slant_x * z), gain * (y - slant_y * z), depth_gain * z))
    rows[12 * (SHIFT - 1)] = rows[12 * SHIFT + 1] = weight * zoom
    rows[12 * (SHIFT + 1) + 2] = depth_weight
    store(rows, 4 * (_COLUMNS - 1), (weight * error[0], weight * error[1], depth_weight * error[2]))


@register_jitable
def _accumulate_wrist(jacobian: Memory, equations: Memory) -> None:
    for i in range(_COLUMNS):
        x, y, z = load(jacobian, 4 * i)
        line = after(equations, row(_unknown(i, 0)))
        for j in range(i + 1):
            other = after(jacobian, 12 * j)
            line[_unknown(j, 0)] += x * other[0] + y * other[1] + z * other[2]


@register_jitable
def _accumulate_finger(jacobian: Memory, finger: int, equations: Memory) -> None:
    for i in range(_COLUMNS):
        a, b, c, d = (
            load(jacobian, 4 * i),
            load(jacobian, 4 * i + 1),
            load(jacobian, 4 * i + 2),
            load(jacobian, 4 * i + 3),
        )
        line = after(equations, row(_unknown(i, finger)))
        for j in range(i + 1):
            other = after(jacobian, 12 * j)
            near = _add_dot(_add_dot(line[_unknown(j, finger)], a, other, 0), b, other, 1)
            line[_unknown(j, finger)] = _add_dot(_add_dot(near, c, other, 2), d, other, 3)


@register_jitable
def _add_dot(total: Real, vector: Vector, memory: Memory, index: int) -> Real:
    x, y, z = load(memory, index)
    return total + vector[0] * x + vector[1] * y + vector[2] * z
