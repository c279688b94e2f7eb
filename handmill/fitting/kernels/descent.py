"""Levenberg-Marquardt on one start, for a fixed number of steps."""

import math

import numpy as np
from numba.extending import register_jitable

from handmill.fitting.kernels import energy
from handmill.fitting.kernels.energy import EQUATION_ROWS, JACOBIAN_SIZE, UNKNOWNS, row
from handmill.fitting.kernels.kinematics import FIRST_BETA, POSED_SIZE, SCALE, pose
from handmill.fitting.kernels.lanes import HALF, ONE, ZERO, Memory, Real, after, gather, if_less, scatter
from handmill.fitting.kernels.launch import Kernel
from handmill.fitting.kernels.records import BETAS, COMPONENT, JOINTS, SOLUTION, STATE, TARGET, offsets, size
from handmill.fitting.kernels.vectors import compose

_STATE_SIZE = size(STATE)
_POINTS, _SCORES = offsets(SOLUTION)[5:7]
_SCORE_COUNT = size(SOLUTION) - _SCORES

# The state lies first, and the posed hand right after it, as in a solution.
_SIZES = [_STATE_SIZE, POSED_SIZE, _STATE_SIZE, _STATE_SIZE, size(TARGET), size(COMPONENT), JACOBIAN_SIZE]
_POSED, _TRIAL, _SLOPE, _TARGET, _COMPONENT, _JACOBIAN, _EQUATIONS = np.cumsum(_SIZES).tolist()

_FIRST_DAMPING, _EASE, _TIGHTEN, _LEAST_DAMPING = np.float32([3, 0.25, 16, 0.01])
_RETREAT = np.float32(0.35)
_ROUNDING = np.float32(1e-3)
_TINY = np.float32(1e-6)


@register_jitable
def descend(problem: int, memory: Memory, inputs: tuple, solutions: np.ndarray) -> None:
    rig, states, state_rows, targets, target_rows, components, component_rows, steps = inputs
    state, posed, trial, slope = memory, after(memory, _POSED), after(memory, _TRIAL), after(memory, _SLOPE)
    target, component = after(memory, _TARGET), after(memory, _COMPONENT)
    step, equations = after(memory, _JACOBIAN), after(memory, _EQUATIONS)
    gather(states, state_rows, problem, state)
    gather(targets, target_rows, problem, target)
    gather(components, component_rows, problem, component)
    damping = _FIRST_DAMPING + state[0] * ZERO
    cost = _evaluate(rig, state, memory)
    for iteration in range(steps):
        energy.start_with_prior(rig, state, target, component, slope, equations)
        energy.add_points(rig, state, posed, target, step, equations)
        _factorise(equations, damping, EQUATION_ROWS if iteration == steps - 1 else UNKNOWNS + 1)
        _back_substitute(equations, step)
        _move(state, step, -ONE + cost * ZERO, trial)
        # A step that fails is cut short, not thrown away, since the other lanes go on regardless.
        full = _evaluate(rig, trial, memory)
        length = if_less(full, cost + _ROUNDING, ONE, _RETREAT)
        damping = if_less(full, cost + _ROUNDING, damping * _EASE + _LEAST_DAMPING, damping * _TIGHTEN + ONE)
        _move(state, step, -length, trial)
        for i in range(_STATE_SIZE):
            state[i] = if_less(trial[i] * ZERO, ONE, trial[i], state[i])
        cost = _evaluate(rig, state, memory)
    scatter(memory, _POINTS + 3 * JOINTS, solutions, problem, 0)
    step[0], step[1] = cost, energy.misfit(state, posed, target)
    _describe_curvature(equations, after(step, 2))
    scatter(step, _SCORE_COUNT, solutions, problem, _SCORES)


@register_jitable
def _evaluate(rig: np.ndarray, state: Memory, memory: Memory) -> Real:
    """The cost of a state. Leaves its posed hand and its prior's slope in memory."""
    posed, target = after(memory, _POSED), after(memory, _TARGET)
    pose(rig, state, posed)
    prior = energy.prior_cost(rig, state, target, after(memory, _COMPONENT), after(memory, _SLOPE))
    return prior + energy.misfit(state, posed, target)


@register_jitable
def _factorise(equations: Memory, damping: Real, rows: int) -> None:
    """Cholesky in place, keeping the diagonal's reciprocals. Rows past the square are forward-substituted."""
    for j in range(UNKNOWNS):
        pivot = after(equations, row(j))
        pivot[j] += damping
        reciprocal = damping
        for i in range(j, rows, 4):  # four sums at once hide the latency; the last row fills a short group
            a, b = after(equations, row(i)), after(equations, row(min(i + 1, rows - 1)))
            c, d = after(equations, row(min(i + 2, rows - 1))), after(equations, row(min(i + 3, rows - 1)))
            sum_a, sum_b, sum_c, sum_d = a[j], b[j], c[j], d[j]
            for k in range(j):
                sum_a -= a[k] * pivot[k]
                sum_b -= b[k] * pivot[k]
                sum_c -= c[k] * pivot[k]
                sum_d -= d[k] * pivot[k]
            if i == j:
                reciprocal = ONE / math.sqrt(if_less(_TINY, sum_a, sum_a, _TINY))
            a[j], b[j], c[j], d[j] = (
                sum_a * reciprocal,
                sum_b * reciprocal,
                sum_c * reciprocal,
                sum_d * reciprocal,
            )
        pivot[j] = reciprocal


@register_jitable
def _back_substitute(equations: Memory, step: Memory) -> None:
    for i in range(UNKNOWNS):
        step[i] = equations[row(UNKNOWNS) + i]
    for i in range(UNKNOWNS - 1, -1, -1):
        line = after(equations, row(i))
        step[i] = solved = step[i] * line[i]
        for k in range(i):
            step[k] -= line[k] * solved


@register_jitable
def _move(state: Memory, step: Memory, length: Real, moved: Memory) -> None:
    for i in range(3, UNKNOWNS):
        moved[i + 1] = state[i + 1] + length * step[i]
    growth = length * step[SCALE - 1]
    moved[SCALE] = state[SCALE] * (ONE + growth * (ONE + HALF * growth))
    half = HALF * length
    turn = ONE + half * ZERO, half * step[0], half * step[1], half * step[2]
    moved[0], moved[1], moved[2], moved[3] = compose(turn, (state[0], state[1], state[2], state[3]))


@register_jitable
def _describe_curvature(equations: Memory, out: Memory) -> None:
    """A solution's last three fields, from the last factorisation."""
    out[0], out[1] = ONE, ZERO
    for i in range(UNKNOWNS):
        out[0] /= math.sqrt(math.sqrt(math.sqrt(equations[row(i) + i])))
        for tip in range(UNKNOWNS + 1, EQUATION_ROWS):
            out[1] += equations[row(tip) + i] * equations[row(tip) + i]
    for i in range(BETAS):
        line = after(equations, row(FIRST_BETA - 1 + i) + FIRST_BETA - 1)
        for j in range(i + 1):
            out[2 + row(i) + j] = line[j] if j < i else ONE / line[j]


DESCEND = Kernel(descend, _EQUATIONS + EQUATION_ROWS * (EQUATION_ROWS + 1) // 2)
