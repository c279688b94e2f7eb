"""Compiling and running a kernel over many problems, on the CPU or on CUDA."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np

from handmill.errors import UsageError
from handmill.fitting.kernels.lanes import WIDTH
from handmill.fitting.kernels.memory import after, lanes_at

_CUDA_THREADS = 64


@dataclass(frozen=True)
class Kernel:
    """`solve(problem, memory, inputs, out)` fills row `problem` of `out`, with `memory_size` Reals to work in."""

    solve: Callable
    memory_size: int

    def __call__(self, inputs: tuple, out: np.ndarray, device: str) -> None:
        if not len(out):
            return
        if device == "cpu":
            self._run_on_cpu(inputs, out)
        else:
            self._run_on_cuda(inputs, out, int(device.partition(":")[2] or 0))

    def _run_on_cpu(self, inputs: tuple, out: np.ndarray) -> None:
        memory = np.empty((self.memory_size + 1, WIDTH), np.float32)
        self.for_cpu(memory.ctypes.data + -memory.ctypes.data % memory[0].nbytes, inputs, out)

    def _run_on_cuda(self, inputs: tuple, out: np.ndarray, gpu: int) -> None:
        from numba import cuda

        with cuda.gpus[gpu]:
            uploaded = tuple(cuda.to_device(x) if isinstance(x, np.ndarray) else x for x in inputs)
            result = cuda.device_array(out.shape, out.dtype)
            self.for_cuda[-(-len(out) // _CUDA_THREADS), _CUDA_THREADS](uploaded, result)
            result.copy_to_host(out)

    @cached_property
    def for_cpu(self) -> Any:
        solve, sources = self.solve, _sources_digest()

        def run(address: int, inputs: tuple, out: np.ndarray) -> str:
            for problem in range(0, len(out), WIDTH):
                solve(problem, lanes_at(address), inputs, out)
            return sources  # Numba keys its cache by a closure's values, but watches this one file only

        run.__qualname__ = solve.__name__
        return numba.njit(run, nogil=True, cache=True)

    @cached_property
    def for_cuda(self) -> Any:
        from numba import cuda

        solve, memory_size = self.solve, self.memory_size

        def run(inputs: tuple, out: np.ndarray) -> None:
            problem = cuda.grid(1)
            if problem < len(out):
                solve(problem, after(cuda.local.array(memory_size, np.float32), 0), inputs, out)

        return cuda.jit(run)


def check_device(device: str) -> None:
    if device == "cpu":
        return
    match = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not match:
        raise UsageError(f"the fast solver runs on 'cpu', 'cuda' or 'cuda:N', not on {device!r}")
    from numba import cuda

    if not cuda.is_available() or int(match[1] or 0) >= len(cuda.gpus):
        raise UsageError(f"Numba finds no GPU {device!r}: it needs NVIDIA's driver and handmill's cuda extra")


def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
