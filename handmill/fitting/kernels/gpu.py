"""Running a kernel on CUDA, with one thread for each problem."""

import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from handmill.devices import gpu_index
from handmill.errors import UsageError
from handmill.fitting.kernels.caching import cache_name
from handmill.fitting.kernels.memory import after

_THREADS_A_BLOCK = 64
# Numba has no lock of its own around loading a kernel, or around its list of memory to free.
_bookkeeping = threading.Lock()

# A few hands cannot fill a GPU, and need not. Numba may begin its messages with a colour.
warnings.filterwarnings("ignore", ".*Grid size")


def find_gpu(device: str) -> Any:
    index = gpu_index(device)
    if not cuda.is_available() or index >= len(cuda.gpus):
        raise UsageError(f"Numba finds no GPU {device!r}: it needs NVIDIA's driver and handmill's cuda extra")
    return cuda.gpus[index]


def run_on_gpu(solve: Callable, memory_size: int, inputs: tuple, out: np.ndarray, device: str) -> None:
    """Each call has a stream of its own, so the kernels of several threads run side by side."""
    blocks = -(-len(out) // _THREADS_A_BLOCK)
    with find_gpu(device):
        with _bookkeeping:
            stream = cuda.stream()
            uploaded = tuple(
                cuda.to_device(each, stream) if isinstance(each, np.ndarray) else each for each in inputs
            )
            result = cuda.device_array(out.shape, out.dtype, stream=stream)
            for_gpu(solve, memory_size)[blocks, _THREADS_A_BLOCK, stream](uploaded, result)
        stream.synchronize()  # a copy that has to wait would hold up the other threads in the driver
        result.copy_to_host(out, stream)
        stream.synchronize()
        with _bookkeeping:
            del uploaded, result


@cache
def for_gpu(solve: Callable, memory_size: int) -> Any:
    def run(inputs: tuple, out: np.ndarray) -> None:
        problem: int = cuda.grid(1)  # type: ignore[call-arg]
        if problem < len(out):
            solve(problem, after(cuda.local.array(memory_size, np.float32), 0), inputs, out)

    run.__qualname__ = cache_name(solve)
    return cuda.jit(run, cache=True)
