"""Levenberg-Marquardt on one start, for a fixed number of steps."""

import math

import numpy as np
from numba.extending import register_jitable

from handmill.fitting.kernels import energy
from handmill.fitting.kernels.energy import EQUATION_ROWS, JACOBIAN_SIZE, UNKNOWNS, row
from handmill.fitting.kernels.kinematics import FIRST_BETA, POSED_SIZE, SCALE, SHIFT, pose
from handmill.fitting.kernels.lanes import HALF, ONE, ZERO, Real, any_less, if_less
from handmill.fitting.kernels.launch import Kernel
from handmill.fitting.kernels.memory import Memory, after, gather, scatter
from handmill.fitting.kernels.records import BETAS, COMPONENT, SOLUTION, STATE, TARGET, offsets, size
from handmill.fitting.kernels.vectors import compose

_STATE_SIZE, _TARGET_SIZE, _COMPONENT_SIZE = size(STATE), size(TARGET), size(COMPONENT)
_SCORES = offsets(SOLUTION)[6]
_SCORE_COUNT = size(SOLUTION) - _SCORES

# The state lies first, and the posed hand right after it, as in a solution.
_SIZES = [_STATE_SIZE, POSED_SIZE, _STATE_SIZE, _STATE_SIZE, _TARGET_SIZE, _COMPONENT_SIZE, JACOBIAN_SIZE]
_POSED, _TRIAL, _SLOPE, _TARGET, _COMPONENT, _JACOBIAN, _EQUATIONS = np.cumsum(_SIZES).tolist()

_FIRST_DAMPING, _EASE, _TIGHTEN, _LEAST_DAMPING = map(np.float32, (3, 0.25, 16, 0.01))
_RETREAT = np.float32(0.35)
_ROUNDING = np.float32(1e-3)
_TINY, _HUGE = map(np.float32, (1e-6, 1e6))


@register_jitable
def descend(problem: int, memory: Memory, inputs: tuple, solutions: np.ndarray) -> None:
    rig, states, state_rows, targets, target_rows, components, component_rows, steps = inputs
    state, posed, trial, slope = memory, after(memory, _POSED), after(memory, _TRIAL), after(memory, _SLOPE)
    target, component = after(memory, _TARGET), after(memory, _COMPONENT)
    step, equations = after(memory, _JACOBIAN), after(memory, _EQUATIONS)
    gather(states, state_rows, problem, state, _STATE_SIZE)
    gather(targets, target_rows, problem, target, _TARGET_SIZE)
    gather(components, component_rows, problem, component, _COMPONENT_SIZE)
    damping = _FIRST_DAMPING + state[0] * ZERO
    cost = _evaluate(rig, state, memory)
    for _ in range(steps):
        energy.start_with_prior(rig, state, target, component, slope, equations)
        energy.add_points(rig, state, posed, target, step, equations)
        _factorise(equations, damping)
        _back_substitute(equations, step)
        length, cost = _shorten(rig, memory, cost)
        damping = if_less(length, ONE, damping * _TIGHTEN + ONE, damping * _EASE + _LEAST_DAMPING)
        for i in range(_STATE_SIZE):
            state[i] = trial[i]
    if steps:  # with none, only the state and its points are written
        step[0], step[1] = cost, energy.misfit(state, posed, target)
        _describe_curvature(equations, after(step, 2))
        scatter(step, _SCORE_COUNT, solutions, problem, _SCORES)
    scatter(memory, _SCORES, solutions, problem, 0)


@register_jitable
def _shorten(rig: np.ndarray, memory: Memory, cost: Real) -> tuple[Real, Real]:
    """Move the trial state along the step: all the way, a third, or, if that is uphill too, not at all."""
    step, trial = after(memory, _JACOBIAN), after(memory, _TRIAL)
    length, reached = ONE + cost * ZERO, cost
    for shorter in (_RETREAT, ZERO, ZERO):
        _move(memory, step, -length, trial)
        reached = _evaluate(rig, trial, memory)
        tried, length = length, if_less(reached, cost + _ROUNDING, length, shorter)
        if not any_less(length, tried):
            break
    return length, reached


@register_jitable
def _evaluate(rig: np.ndarray, state: Memory, memory: Memory) -> Real:
    """The cost of a state. Leaves its posed hand and its prior's slope in memory."""
    posed, target = after(memory, _POSED), after(memory, _TARGET)
    pose(rig, state, posed)
    prior = energy.prior_cost(rig, state, target, after(memory, _COMPONENT), after(memory, _SLOPE))
    return prior + energy.misfit(state, posed, target)


@register_jitable
def _factorise(equations: Memory, damping: Real) -> None:
    """Cholesky in place, keeping the diagonal's reciprocals. This forward-substitutes the gradient too.

    It takes two columns and four rows at once, so that eight sums hide each other's latency.
    """
    for j in range(0, UNKNOWNS, 2):
        p, q = after(equations, row(j)), after(equations, row(j + 1))
        pp, qp, qq = p[j] + damping, q[j], q[j + 1] + damping
        for k in range(j):
            pp, qp, qq = pp - p[k] * p[k], qp - q[k] * p[k], qq - q[k] * q[k]
        p[j] = _reciprocal_root(pp)
        q[j] = qp * p[j]
        q[j + 1] = _reciprocal_root(qq - q[j] * q[j])
        for i in range(j + 2, EQUATION_ROWS, 4):
            spare = i if i + 2 == EQUATION_ROWS else i + 2  # two rows that are left over are done twice
            a, b = after(equations, row(i)), after(equations, row(i + 1))
            c, d = after(equations, row(spare)), after(equations, row(spare + 1))
            ap, bp, cp, dp, aq, bq, cq, dq = a[j], b[j], c[j], d[j], a[j + 1], b[j + 1], c[j + 1], d[j + 1]
            for k in range(j):
                ap, bp, cp, dp = ap - a[k] * p[k], bp - b[k] * p[k], cp - c[k] * p[k], dp - d[k] * p[k]
                aq, bq, cq, dq = aq - a[k] * q[k], bq - b[k] * q[k], cq - c[k] * q[k], dq - d[k] * q[k]
            for line, with_p, with_q in ((a, ap, aq), (b, bp, bq), (c, cp, cq), (d, dp, dq)):
                line[j] = with_p * p[j]
                line[j + 1] = (with_q - line[j] * q[j]) * q[j + 1]


@register_jitable
def _reciprocal_root(pivot: Real) -> Real:
    return ONE / math.sqrt(if_less(_TINY, pivot, pivot, _TINY))


@register_jitable
def _back_substitute(equations: Memory, step: Memory) -> None:
    for i in range(UNKNOWNS):
        step[i] = equations[row(UNKNOWNS) + i]
    for i in range(UNKNOWNS - 1, -1, -1):
        line = after(equations, row(i))
        step[i] = solved = step[i] * line[i]
        for k in range(i):
            step[k] -= line[k] * solved
    for i in range(UNKNOWNS):
        step[i] = if_less(step[i] * step[i], _HUGE, step[i], ZERO)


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
    """A solution's last two fields, from the last factorisation."""
    out[0] = ONE
    for i in range(FIRST_BETA - 1):
        if not SHIFT - 1 <= i < SCALE:
            out[0] /= math.sqrt(math.sqrt(math.sqrt(equations[row(i) + i])))
    for i in range(BETAS):
        line = after(equations, row(FIRST_BETA - 1 + i) + FIRST_BETA - 1)
        for j in range(i + 1):
            out[1 + row(i) + j] = line[j] if j < i else ONE / line[j]


DESCEND = Kernel(descend, _EQUATIONS + EQUATION_ROWS * (EQUATION_ROWS + 1) // 2)
