"""Starts for the descent: each typical pose, in each sector's view that explains the targets best."""

import math

import numpy as np
from numba.extending import register_jitable

from handmill.fitting.kernels.energy import DEPTH_WEIGHTS, WEIGHTS
from handmill.fitting.kernels.lanes import ONE, WIDTH, ZERO, Real, if_less
from handmill.fitting.kernels.launch import Kernel
from handmill.fitting.kernels.memory import Memory, after, gather, scatter
from handmill.fitting.kernels.records import JOINTS, START, TARGET, size
from handmill.fitting.kernels.vectors import Vector, add_scaled, compose, dot, load, rotate, store

_START_SIZE = size(START)
_MOMENTS = size(TARGET)
_FOUND = _MOMENTS + 21
SECTORS = 4
_TINY = np.float32(1e-12)


@register_jitable
def find_starts(problem: int, memory: Memory, inputs: tuple, starts: np.ndarray) -> None:
    """`views` is (sectors, views, 13): the rows of a rotation matrix, then its quaternion."""
    targets, target_rows, poses, views = inputs
    gather(targets, target_rows, problem, memory, _MOMENTS)
    centre, depth_share, energy = _centre_targets(memory)
    moments, found = after(memory, _MOMENTS), after(memory, _FOUND)
    for pose in range(len(poses)):
        _measure(poses[pose], memory, moments)
        for sector in range(SECTORS):
            best = after(found, sector * _START_SIZE)
            _best_view(views[sector], moments, depth_share, best)
            _as_start(best, load(moments, 6), centre, energy)
        scatter(found, SECTORS * _START_SIZE, starts, problem, pose * SECTORS * _START_SIZE)


@register_jitable
def _centre_targets(target: Memory) -> tuple[Vector, Real, Real]:
    """Centre the points and make their weights sum to one. Depth takes those weights, times its share."""
    total = depth_total = nothing = target[0] * ZERO
    for joint in range(JOINTS):
        total += target[WEIGHTS + joint]
        depth_total += target[DEPTH_WEIGHTS + joint]
    centre, depth_share, energy = (nothing, nothing, nothing), depth_total / total, nothing
    for joint in range(JOINTS):
        target[WEIGHTS + joint] /= total
        centre = add_scaled(centre, target[WEIGHTS + joint], load(target, joint))
    for joint in range(JOINTS):
        x, y, z = point = add_scaled(load(target, joint), -ONE, centre)
        store(target, joint, point)
        energy += target[WEIGHTS + joint] * (x * x + y * y + depth_share * z * z)
    return centre, depth_share, energy


@register_jitable
def _measure(pose: np.ndarray, target: Memory, moments: Memory) -> None:
    """Seven vectors: the pose's covariance with the targets' x, y and depth, with itself, and its centre."""
    for i in range(21):
        moments[i] = ZERO
    for joint in range(JOINTS):
        point, weight = load(pose, joint), target[WEIGHTS + joint]
        for axis in range(3):
            store(moments, axis, add_scaled(load(moments, axis), weight * target[3 * joint + axis], point))
            store(
                moments, 3 + axis, add_scaled(load(moments, 3 + axis), weight * pose[3 * joint + axis], point)
            )
        store(moments, 6, add_scaled(load(moments, 6), weight, point))
    for axis in range(3):
        store(moments, 3 + axis, add_scaled(load(moments, 3 + axis), -moments[18 + axis], load(moments, 6)))


@register_jitable
def _best_view(views: np.ndarray, moments: Memory, depth_share: Real, best: Memory) -> None:
    """The view's quaternion, its roll's cosine and sine (times a factor), its scale and what it explains."""
    with_x, with_y, with_depth = load(moments, 0), load(moments, 1), load(moments, 2)
    extent = moments[9] + moments[13] + moments[17]
    for i in range(8):
        best[i] = -ONE
    for index in range(len(views)):
        view = views[index]
        right, down, forward = load(view, 0), load(view, 1), load(view, 2)
        cosine, sine = dot(right, with_x) + dot(down, with_y), dot(right, with_y) - dot(down, with_x)
        match = math.sqrt(cosine * cosine + sine * sine) + depth_share * dot(forward, with_depth)
        spread = (
            dot(forward, load(moments, 3)),
            dot(forward, load(moments, 4)),
            dot(forward, load(moments, 5)),
        )
        scale = if_less(match, _TINY, _TINY, match) / (extent - (ONE - depth_share) * dot(forward, spread))
        explained, record = scale * match, best[7]
        for i in range(4):
            best[i] = if_less(record, explained, view[9 + i], best[i])
        best[4], best[5] = (
            if_less(record, explained, cosine, best[4]),
            if_less(record, explained, sine, best[5]),
        )
        best[6], best[7] = (
            if_less(record, explained, scale, best[6]),
            if_less(record, explained, explained, record),
        )


@register_jitable
def _as_start(best: Memory, pose_centre: Vector, centre: Vector, energy: Real) -> None:
    cosine, sine, scale, explained = best[4], best[5], best[6], best[7]
    length, nothing = math.sqrt(cosine * cosine + sine * sine) + _TINY, scale * ZERO
    # Of the two forms of the half angle, each vanishes where the other is largest.
    roll = (
        if_less(cosine, ZERO, sine, length + cosine),
        nothing,
        nothing,
        if_less(cosine, ZERO, length - cosine, sine),
    )
    best[0], best[1], best[2], best[3] = quaternion = compose(roll, (best[0], best[1], best[2], best[3]))
    best[4], best[5], best[6] = add_scaled(centre, -scale, rotate(quaternion, pose_centre))
    best[7], best[8] = scale, energy - explained


FIND_STARTS = Kernel(find_starts, _FOUND + SECTORS * _START_SIZE + WIDTH)
