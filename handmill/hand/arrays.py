"""Array types, and what code for both NumPy and torch needs beyond the array API. It never imports torch."""

from typing import Any, TypeAlias

import numpy as np
from array_api_compat import is_numpy_array
from jaxtyping import UInt8

Array: TypeAlias = Any  # a NumPy array or a torch tensor

Picture = UInt8[np.ndarray, "height width 3"]  # in BGR, unless its name says otherwise

MESHES_IN_CACHE = 16


def row_slices(rows: Array, size: int) -> list[slice]:
    """Slices that keep NumPy in the cache. Torch takes all rows at once, as gradients and GPUs prefer."""
    size = size if is_numpy_array(rows) else max(len(rows), 1)
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def contiguous(array: Array) -> Array:
    return np.ascontiguousarray(array) if is_numpy_array(array) else array.contiguous()
