"""The cost of a state, and its Gauss-Newton normal equations from analytic Jacobians.

The unknowns are a small rotation, the shift, the scale's logarithm, the angles and the betas: unknown `i`
moves value `i + 1` of the state. The equations are a lower triangle, row by row, with the gradient as one
more row.
"""

import math

import numpy as np
from numba.extending import register_jitable

from handmill.fitting.kernels import kinematics
from handmill.fitting.kernels.kinematics import FIRST_ANGLE, FIRST_BETA, SCALE, SHIFT
from handmill.fitting.kernels.lanes import ONE, ZERO, Real, any_less, if_less
from handmill.fitting.kernels.memory import Memory, after
from handmill.fitting.kernels.records import ANGLES, BETAS, HINGES, JOINTS, STATE, TARGET, offsets, size
from handmill.fitting.kernels.vectors import Vector, add_turned, cross, dot, load, store, subtract
from handmill.hand.prior import LIMIT_SIGMA

_, WEIGHTS, DEPTH_WEIGHTS, _PERSPECTIVE, _SCALE_STIFFNESS, _POSE_STIFFNESS, _SHAPE_STIFFNESS, _SHAPE = (
    offsets(TARGET)
)
UNKNOWNS = size(STATE) - 1
EQUATION_ROWS = UNKNOWNS + 1

# A finger's Jacobian has 12 rows. Its columns are the rigid unknowns, its hinges, the betas and the residual.
_RIGID = FIRST_ANGLE - 1
_COLUMNS = _RIGID + HINGES + BETAS + 1
JACOBIAN_SIZE = 12 * _COLUMNS + 6 * BETAS

_OUTLIER = np.float32(8)  # the squared residual, in variances, from which a point starts to lose weight
_FOUR = np.float32(4)
_LIMIT_STIFFNESS = np.float32(1 / LIMIT_SIGMA**2)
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
    """The cost of the pose and the shape. Leaves half its gradient in `slope`, laid out as a state."""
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
    wrist_by_shape, by_shape = after(jacobian, 12 * _COLUMNS), after(jacobian, 12 * _COLUMNS + 3 * BETAS)
    for i in range(3 * BETAS):
        wrist_by_shape[i] = ZERO
    _add_bone(rig, posed, 0, wrist_by_shape, wrist_by_shape)
    _differentiate(state, posed, target, 0, wrist_by_shape, jacobian)
    _accumulate_wrist(jacobian, equations)
    for finger in range(5):
        depth_weight = state[0] * ZERO
        for level in range(4):
            joint = 1 + 4 * finger + level
            _add_bone(rig, posed, joint, by_shape if level else wrist_by_shape, by_shape)
            _differentiate(state, posed, target, joint, by_shape, after(jacobian, 3 * level))
            depth_weight += target[DEPTH_WEIGHTS + joint]
        _accumulate_finger(jacobian, finger, any_less(ZERO, depth_weight), equations)


@register_jitable
def _add_bone(rig: np.ndarray, posed: Memory, joint: int, parent_by_shape: Memory, by_shape: Memory) -> None:
    """How each beta moves a joint."""
    first = kinematics.POSED_AXES + 3 * joint
    axes = load(posed, first), load(posed, first + 1), load(posed, first + 2)
    for beta in range(BETAS):
        bone = load(rig, joint * kinematics.BONE_VECTORS + 1 + beta)
        store(by_shape, beta, add_turned(load(parent_by_shape, beta), axes, bone))


@register_jitable
def _differentiate(
    state: Memory, posed: Memory, target: Memory, joint: int, by_shape: Memory, rows: Memory
) -> None:
    """A point's three rows of the Jacobian, from how each unknown moves it in metres."""
    seen, error, zoom, across, along = _observe(state, posed, target, joint)
    weight = math.sqrt(target[WEIGHTS + joint] * math.sqrt(math.sqrt(across)) / across)
    depth_weight = math.sqrt(target[DEPTH_WEIGHTS + joint] * math.sqrt(math.sqrt(along)) / along)
    gain, slant = weight * zoom * state[SCALE], -weight * zoom * state[SCALE] * target[_PERSPECTIVE]
    lens = gain, (slant * seen[0], slant * seen[1], depth_weight * state[SCALE])
    x, y, z = point = load(posed, joint)
    nothing = x * ZERO
    _project(lens, (nothing, -z, y), rows, 0)
    _project(lens, (z, nothing, -x), rows, 1)
    _project(lens, (-y, x, nothing), rows, 2)
    store(rows, 4 * (SHIFT - 1), (weight * zoom, nothing, nothing))
    store(rows, 4 * SHIFT, (nothing, weight * zoom, nothing))
    store(rows, 4 * (SHIFT + 1), (nothing, nothing, depth_weight))
    _project(lens, point, rows, SCALE - 1)
    finger, level = kinematics.finger_and_level(joint)
    for pivot in range(level):
        lever = subtract(point, load(posed, kinematics.POSED_JOINTS + joint - level + pivot))
        for hinge in range(kinematics.hinges_before(pivot), kinematics.hinges_before(pivot + 1)):
            axis = load(posed, kinematics.POSED_HINGES + finger * HINGES + hinge)
            _project(lens, cross(axis, lever), rows, _RIGID + hinge)
    for hinge in range(kinematics.hinges_before(level), HINGES):
        store(rows, 4 * (_RIGID + hinge), (nothing, nothing, nothing))
    for beta in range(BETAS):
        _project(lens, load(by_shape, beta), rows, _RIGID + HINGES + beta)
    store(rows, 4 * (_COLUMNS - 1), (weight * error[0], weight * error[1], depth_weight * error[2]))


@register_jitable
def _project(lens: tuple[Real, Vector], motion: Vector, rows: Memory, column: int) -> None:
    gain, by_depth = lens
    x, y, z = motion
    store(rows, 4 * column, (gain * x + by_depth[0] * z, gain * y + by_depth[1] * z, by_depth[2] * z))


@register_jitable
def _unknown(column: int, finger: int) -> int:
    if column < _RIGID:
        return column
    return column + (finger * HINGES if column < _RIGID + HINGES else ANGLES - HINGES)


@register_jitable
def _accumulate_wrist(jacobian: Memory, equations: Memory) -> None:
    for i in range(_COLUMNS):
        if not _RIGID <= i < _RIGID + HINGES:
            column, line = load(jacobian, 4 * i), after(equations, row(_unknown(i, 0)))
            for j in range(min(i + 1, _RIGID)):
                line[j] += dot(column, load(jacobian, 4 * j))
            for j in range(_RIGID + HINGES, i + 1):
                line[j + ANGLES - HINGES] += dot(column, load(jacobian, 4 * j))


@register_jitable
def _accumulate_finger(jacobian: Memory, finger: int, with_depth: bool, equations: Memory) -> None:
    for i in range(_COLUMNS):
        line, own = after(equations, row(_unknown(i, finger))), after(jacobian, 12 * i)
        xs, ys, zs = _four(own, 0), _four(own, 1), _four(own, 2)
        for j in range(i + 1):
            other = after(jacobian, 12 * j)
            total = _add_four(_add_four(line[_unknown(j, finger)], xs, other, 0), ys, other, 1)
            line[_unknown(j, finger)] = _add_four(total, zs, other, 2) if with_depth else total


@register_jitable
def _four(column: Memory, axis: int) -> tuple[Real, Real, Real, Real]:
    """One axis of a finger's four points."""
    return column[axis], column[3 + axis], column[6 + axis], column[9 + axis]


@register_jitable
def _add_four(total: Real, values: tuple, column: Memory, axis: int) -> Real:
    a, b, c, d = _four(column, axis)
    return total + values[0] * a + values[1] * b + values[2] * c + values[3] * d
