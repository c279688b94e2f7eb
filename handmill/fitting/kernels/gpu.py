"""Running a kernel on CUDA, with one thread for each problem."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from handmill.devices import gpu_index
from handmill.errors import UsageError
from handmill.fitting.kernels.memory import after

_THREADS_A_BLOCK = 64

warnings.filterwarnings("ignore", "Grid size")  # a few hands cannot fill a GPU, and need not


def find_gpu(device: str) -> Any:
    index = gpu_index(device)
    if not cuda.is_available() or index >= len(cuda.gpus):
        raise UsageError(f"Numba finds no GPU {device!r}: it needs NVIDIA's driver and handmill's cuda extra")
    return cuda.gpus[index]


def run_on_gpu(solve: Callable, memory_size: int, inputs: tuple, out: np.ndarray, device: str) -> None:
    with find_gpu(device):
        uploaded = tuple(cuda.to_device(each) if isinstance(each, np.ndarray) else each for each in inputs)
        result = cuda.device_array(out.shape, out.dtype)
        for_gpu(solve, memory_size)[-(-len(out) // _THREADS_A_BLOCK), _THREADS_A_BLOCK](uploaded, result)
        result.copy_to_host(out)


@cache
def for_gpu(solve: Callable, memory_size: int) -> Any:
    def run(inputs: tuple, out: np.ndarray) -> None:
        problem: int = cuda.grid(1)  # type: ignore[call-arg]
        if problem < len(out):
            solve(problem, after(cuda.local.array(memory_size, np.float32), 0), inputs, out)

    return cuda.jit(run)
