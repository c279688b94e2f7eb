"""Solving on several cores. A frame's work is mostly Python's, so that takes processes and not threads."""

import itertools
import os
import pickle
import shutil
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import psutil
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from handmill.annotation.inference.evidence import STRETCH_ROWS, Evidence
from handmill.annotation.progress import Progress, reported
from handmill.fitting.solver.rig import Poses, Rig, Shape
from handmill.threads import FEW_CORES, Item, Result

_ROWS_A_PROCESS = 150  # fewer are solved before a process would have started
_IDLE_S = 20  # after which a process ends

_rig = lru_cache(maxsize=1)(Rig)


class Workers:
    """Results do not depend on the number of processes. These read the evidence from a temporary file."""

    def __init__(self, evidence: Evidence, progress: Progress) -> None:
        self._progress, self._folder, self._versions = progress, TemporaryDirectory(), itertools.count()
        options = {"initializer": _begin, "initargs": (os.getpid(), self._folder.name)}
        count = min(FEW_CORES, len(evidence) // _ROWS_A_PROCESS)
        self._parallel = (
            Parallel(count, "loky", "generator", max_nbytes=None, idle_worker_timeout=_IDLE_S, **options)
            if count > 1
            else None
        )
        self.know(evidence)

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def know(self, evidence: Evidence) -> None:
        """Work from this evidence from now on. Only this process compares frames by their descriptors."""
        self.evidence, self._file = evidence, Path(self._folder.name, str(next(self._versions)))
        if self._parallel:
            self._file.write_bytes(pickle.dumps(replace(evidence, descriptors=evidence.descriptors[:0])))

    def map(
        self, stage: str, work: Callable[[Evidence, Rig, Item], Result], rig: Rig, items: Sequence[Item]
    ) -> list[Result]:
        results = (
            self._parallel(delayed(_work_on)(work, self._file, rig.shape, item) for item in items)
            if self._parallel
            else (work(self.evidence, rig, item) for item in items)
        )
        try:
            with closing(results):
                return [
                    result for _, result in zip(reported(items, stage, self._progress), results, strict=True)
                ]
        except BrokenExecutor:
            raise OSError("a solving process was killed, perhaps for lack of memory") from None

    def in_stretches(
        self, stage: str, work: Callable[..., Poses], rig: Rig, values: np.ndarray, margin: int
    ) -> Poses:
        """`work` gets a first row and the values from there on. Its poses in the margins are thrown away."""
        firsts = {start: max(start - margin, 0) for start in range(0, len(values), STRETCH_ROWS)}
        stretches = [
            (first, values[first : start + STRETCH_ROWS + margin]) for start, first in firsts.items()
        ]
        solved = zip(firsts.items(), self.map(stage, work, rig, stretches), strict=True)
        return np.concatenate([poses[start - first :][:STRETCH_ROWS] for (start, first), poses in solved])


def _begin(parent: int, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    cv2.setNumThreads(1)
    threadpool_limits(1, "blas")
    threading.Thread(target=_end_with, args=(psutil.Process(parent), folder), daemon=True).start()


def _end_with(parent: psutil.Process, folder: str) -> None:
    """For a parent that is killed before it can end its workers."""
    parent.wait()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


@lru_cache(maxsize=1)
def _evidence(file: Path) -> Evidence:
    evidence: Evidence = pickle.loads(file.read_bytes())
    return evidence


def _work_on(work: Callable[[Evidence, Rig, Item], Result], file: Path, shape: Shape, item: Item) -> Result:
    evidence = _evidence(file)
    return work(evidence, _rig(evidence.project.model, shape), item)
