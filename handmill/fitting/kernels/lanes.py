"""The number type that lets one kernel serve the CPU and CUDA.

A kernel is branch-free scalar code on `Real` values, for one problem. On CUDA a `Real` is a float32 and
each thread takes a problem. On the CPU it is a vector of 16 float32 lanes, one a problem, which LLVM maps
to AVX-512, AVX2 or NEON. Lanes never mix, so a result cannot depend on the rest of the batch.

Each primitive below is the scalar version, followed by its overload for lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.imputils import lower_cast
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, models, overload, register_model, type_callable

intrinsic: Any = extending.intrinsic  # Numba's annotation counts the typing context as an argument

WIDTH = 16
Real: TypeAlias = Any

# A Python float would turn CUDA's arithmetic into float64.
ZERO, HALF, ONE, TWO = map(np.float32, (0, 0.5, 1, 2))

VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if other == types.float32 else None

    def unify(self, context: Any, other: types.Type) -> types.Type | None:
        return self if other == types.float32 else None


LANES = _Lanes("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, VECTOR)


@lower_cast(types.float32, LANES)
def _broadcast(context: Any, builder: Any, source: types.Type, target: types.Type, value: Any) -> Any:
    first = builder.insert_element(VECTOR(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _define(function: Callable, arity: int, emit: Callable) -> None:
    """Give `function` a meaning on lanes, among which float32 arguments are broadcast."""

    def result_type(*arguments: types.Type | None) -> Any:
        return LANES(*[LANES] * arity) if LANES in arguments else None

    type_callable(function)(lambda context: lambda a, b=None, c=None, d=None: result_type(a, b, c, d))
    lower_builtin(function, *[_Lanes] * arity)(lambda context, builder, _, values: emit(builder, *values))


def _arithmetic(instruction: str) -> Callable:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _square_root(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), [value]
    )


def _select_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


for _name in ("add", "sub", "mul", "truediv"):
    for _operator in (_name, f"i{_name}"):
        _define(getattr(operator, _operator), 2, _arithmetic(f"f{_name[-3:]}"))
_define(operator.neg, 1, lambda builder, value: builder.fneg(value))
_define(math.sqrt, 1, _square_root)


def if_less(a: Real, b: Real, then: Real, otherwise: Real) -> Real:
    """A choice for each problem. A NaN in `a` or `b` gives `otherwise`."""
    return then if a < b else otherwise


_define(if_less, 4, _select_less)
overload(if_less, strict=False)(lambda *arguments: None if LANES in arguments else if_less)


def any_less(a: Real, b: Real) -> bool:
    """Whether `a < b` for this problem or one that runs beside it. Only for skipping work without effect."""
    return a < b


@intrinsic
def _any_lane_less(context: Any, a: types.Type, b: types.Type) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *values), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(LANES, LANES), emit


@overload(any_less, strict=False)
def _any_less(a: types.Type, b: types.Type) -> Callable:
    return (lambda a, b: _any_lane_less(a, b)) if LANES in (a, b) else any_less
