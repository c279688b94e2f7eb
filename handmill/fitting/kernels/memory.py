"""A problem's working memory, and the copies between it and tables that have one row a problem.

On CUDA the memory is a thread's own float32 values. On the CPU it is a pointer to lanes, so that a copy is a
transposition. As in `lanes`, each primitive is the scalar version, followed by its overload.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from handmill.fitting.kernels.lanes import LANES, VECTOR, WIDTH, intrinsic

Memory: TypeAlias = Any

_POINTER = types.CPointer(LANES)


@intrinsic
def lanes_at(context: Any, address: types.Type) -> Any:
    """The memory at an address, which must be a multiple of the size of one `Real`."""
    return _POINTER(types.intp), lambda _, builder, __, values: builder.inttoptr(
        values[0], VECTOR.as_pointer()
    )


def after(memory: Memory, offset: int) -> Memory:
    """The memory from `offset` on."""
    return memory[offset:]


@intrinsic
def _advance(context: Any, memory: Any, offset: types.Type) -> Any:
    """On CUDA too the result is a bare pointer, since a device function may not return an array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_helper(builder, memory, values[0]).data if hasattr(memory, "ndim") else values[0]
        return builder.gep(start, values[1:])

    return types.CPointer(memory.dtype)(memory, types.intp), emit


overload(after, strict=False)(lambda memory, offset: lambda memory, offset: _advance(memory, offset))


def gather(table: np.ndarray, rows: np.ndarray, problem: int, memory: Memory, count: int) -> None:
    """Copy the first `count` values, at least WIDTH, of the row `rows[problem]` into memory."""
    for column in range(count):
        memory[column] = table[rows[problem], column]


def _gather_lanes(table: np.ndarray, rows: np.ndarray, problem: int, memory: Memory, count: int) -> None:
    for start in range(0, count, WIDTH):
        column = min(start, count - WIDTH)
        for lane in range(WIDTH):
            row = rows[min(problem + lane, len(rows) - 1)]  # spare lanes repeat the last problem
            memory[column + lane] = _read(table.ctypes.data + row * table.strides[0] + 4 * column)
        _transpose(_advance(memory, column), _advance(memory, column))


@overload(gather, strict=False)
def _gather(table: Any, rows: Any, problem: Any, memory: types.Type, count: Any) -> Callable:
    return _gather_lanes if memory == _POINTER else gather


def scatter(memory: Memory, count: int, table: np.ndarray, problem: int, first: int) -> None:
    """Copy `count` values, at least WIDTH, into a problem's row from column `first` on.

    The WIDTH values after them in memory are overwritten.
    """
    for column in range(count):
        table[problem, first + column] = memory[column]


def _scatter_lanes(memory: Memory, count: int, table: np.ndarray, problem: int, first: int) -> None:
    for start in range(0, count, WIDTH):
        column = min(start, count - WIDTH)
        _transpose(_advance(memory, column), _advance(memory, count))
        for lane in range(min(WIDTH, len(table) - problem)):
            _write(
                table.ctypes.data + (problem + lane) * table.strides[0] + 4 * (first + column),
                memory[count + lane],
            )


@overload(scatter, strict=False)
def _scatter(memory: types.Type, count: Any, table: Any, problem: Any, first: Any) -> Callable:
    return _scatter_lanes if memory == _POINTER else scatter


@intrinsic
def _read(context: Any, address: types.Type) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], VECTOR.as_pointer()), align=4)

    return LANES(types.intp), emit


@intrinsic
def _write(context: Any, address: types.Type, value: types.Type) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], builder.inttoptr(values[0], VECTOR.as_pointer()), align=4)

    return types.void(types.intp, LANES), emit


@intrinsic
def _transpose(context: Any, source: types.Type, target: types.Type) -> Any:
    """Transpose a square of WIDTH Reals, by riffling its two halves together log2(WIDTH) times."""
    half, mask = WIDTH // 2, ir.VectorType(cgutils.int32_t, WIDTH)
    riffles = [mask([start + lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)]) for start in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = [builder.load(cgutils.gep(builder, values[0], row)) for row in range(WIDTH)]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, riffle) for a, b in pairs for riffle in riffles]
        for index, row in enumerate(rows):
            builder.store(row, cgutils.gep(builder, values[1], index))

    return types.void(_POINTER, _POINTER), emit
