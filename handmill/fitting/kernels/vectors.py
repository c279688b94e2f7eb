"""3D algebra on tuples of Reals, which stay in registers."""

import math

import numpy as np
from numba.extending import register_jitable

from handmill.fitting.kernels.lanes import HALF, ONE, TWO, Real
from handmill.fitting.kernels.memory import Memory

Vector = tuple[Real, Real, Real]
Quaternion = tuple[Real, Real, Real, Real]  # w, x, y, z

_S3, _S5, _S7, _S9 = map(np.float32, (-1 / 6, 1 / 120, -1 / 5040, 1 / 362880))
_C4, _C6, _C8, _C10 = map(np.float32, (1 / 24, -1 / 720, 1 / 40320, -1 / 3628800))


@register_jitable
def load(memory: Memory, index: int) -> Vector:
    """Vector number `index` of those that lie one after another in memory."""
    return memory[3 * index], memory[3 * index + 1], memory[3 * index + 2]


@register_jitable
def store(memory: Memory, index: int, vector: Vector) -> None:
    memory[3 * index], memory[3 * index + 1], memory[3 * index + 2] = vector


@register_jitable
def scaled(factor: Real, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@register_jitable
def add_scaled(a: Vector, factor: Real, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@register_jitable
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@register_jitable
def dot(a: Vector, b: Vector) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@register_jitable
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@register_jitable
def add_turned(origin: Vector, axes: tuple[Vector, Vector, Vector], local: Vector) -> Vector:
    """`origin` plus a vector that is given along three axes."""
    return add_scaled(add_scaled(add_scaled(origin, local[0], axes[0]), local[1], axes[1]), local[2], axes[2])


@register_jitable
def rotate(q: Quaternion, vector: Vector) -> Vector:
    axis = q[1], q[2], q[3]
    swing = cross(axis, vector)
    return add_scaled(add_scaled(vector, TWO * q[0], swing), TWO, cross(axis, swing))


@register_jitable
def compose(a: Quaternion, b: Quaternion) -> Quaternion:
    """The rotation `b`, then `a`, at unit length whatever theirs."""
    w = a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3]
    x = a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2]
    y = a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1]
    z = a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0]
    unit = ONE / math.sqrt(w * w + x * x + y * y + z * z)
    return w * unit, x * unit, y * unit, z * unit


@register_jitable
def cosine_and_sine(angle: Real) -> tuple[Real, Real]:
    """By series on the half angle: good to 1e-5 up to half a turn, and all in vector instructions."""
    half = HALF * angle
    square = half * half
    sine = half * (ONE + square * (_S3 + square * (_S5 + square * (_S7 + square * _S9))))
    cosine = ONE + square * (square * (_C4 + square * (_C6 + square * (_C8 + square * _C10))) - HALF)
    return ONE - TWO * sine * sine, TWO * sine * cosine
