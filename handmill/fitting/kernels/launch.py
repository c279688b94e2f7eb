"""Compiling and running a kernel over many problems, on the CPU or on CUDA."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
import numpy as np

from handmill.fitting.kernels.caching import cache_name
from handmill.fitting.kernels.lanes import WIDTH
from handmill.fitting.kernels.memory import lanes_at


@dataclass(frozen=True)
class Kernel:
    """`solve(problem, memory, inputs, out)` fills row `problem` of `out`. It works in `memory_size` Reals."""

    solve: Callable
    memory_size: int

    def __call__(self, inputs: tuple, out: np.ndarray, device: str) -> None:
        if not len(out):
            return
        if device == "cpu":
            self._run_on_cpu(inputs, out)
        else:
            from handmill.fitting.kernels.gpu import run_on_gpu  # Numba's CUDA target is slow to import

            run_on_gpu(self.solve, self.memory_size, inputs, out, device)

    def _run_on_cpu(self, inputs: tuple, out: np.ndarray) -> None:
        memory = np.empty((self.memory_size + 1, WIDTH), np.float32)
        self._for_cpu(memory.ctypes.data + -memory.ctypes.data % memory[0].nbytes, inputs, out)

    @cached_property
    def _for_cpu(self) -> Any:
        solve = self.solve

        def run(address: int, inputs: tuple, out: np.ndarray) -> None:
            for problem in range(0, len(out), WIDTH):
                solve(problem, lanes_at(address), inputs, out)

        run.__qualname__ = cache_name(solve)
        return numba.njit(run, nogil=True, cache=True)
