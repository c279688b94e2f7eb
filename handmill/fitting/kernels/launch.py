"""Compiling and running a kernel over many problems, on the CPU or on CUDA."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np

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
        solve, sources = self.solve, _sources_digest()

        def run(address: int, inputs: tuple, out: np.ndarray) -> str:
            for problem in range(0, len(out), WIDTH):
                solve(problem, lanes_at(address), inputs, out)
            return sources  # Numba keys its cache by a closure's values, but watches this one file only

        run.__qualname__ = solve.__name__
        return numba.njit(run, nogil=True, cache=True)


def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
