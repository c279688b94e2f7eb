"""Solving on several cores. A frame's work is mostly Python's, so that takes processes and not threads."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import psutil
from loky import ProcessPoolExecutor

from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.progress import Progress
from handmill.annotation.rig import Rig, Shape
from handmill.threads import FEW_CORES, Item, Result, in_order, one_thread

FEWEST_ROWS = 300  # a shorter sequence is solved before the processes would have started
_ROWS_A_PROCESS = 150
_TASKS_A_PROCESS = 8
_MOST_ITEMS_A_TASK = 64

_worker: dict[str, Any] = {}


@dataclass(frozen=True)
class Workers:
    """Results do not depend on the number of processes."""

    evidence: Evidence
    progress: Progress
    pool: Executor | None = None
    size: int = 1

    @classmethod
    @contextmanager
    def started(cls, evidence: Evidence, progress: Progress) -> Iterator["Workers"]:
        if len(evidence) < FEWEST_ROWS or FEW_CORES == 1:
            yield cls(evidence, progress)
            return
        size = min(FEW_CORES, max(len(evidence) // _ROWS_A_PROCESS, 2))
        light = replace(evidence, descriptors=evidence.descriptors[:0])  # only this process compares frames
        pool = ProcessPoolExecutor(size, initializer=_begin, initargs=(light, os.getpid()))
        try:
            yield cls(evidence, progress, pool, size)
        except BrokenExecutor:
            raise OSError("a solving process was killed, perhaps for lack of memory") from None
        finally:
            pool.shutdown(kill_workers=True)

    def map(
        self, stage: str, work: Callable[[Evidence, Rig, Item], Result], rig: Rig, items: Sequence[Item]
    ) -> Iterator[Result]:
        count = min(len(items) // (_TASKS_A_PROCESS * self.size) + 1, _MOST_ITEMS_A_TASK)
        tasks = [items[start : start + count] for start in range(0, len(items), count)]
        results: Iterator[list[Result]]
        if self.pool:
            results = in_order(self.pool, partial(_work_on, work, rig.shape), tasks, ahead=4 * self.size)
        else:
            results = ([work(self.evidence, rig, item) for item in task] for task in tasks)
        for done in range(len(tasks)):
            self.progress(stage, done / len(tasks))
            yield from next(results)


def _begin(evidence: Evidence, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    _worker.update(evidence=evidence, limits=(limits := ExitStack()))
    limits.enter_context(one_thread())
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """For a parent that is killed before it can end its workers."""
    while psutil.pid_exists(parent):
        time.sleep(0.5)
    os._exit(1)


def _work_on(
    work: Callable[[Evidence, Rig, Item], Result], shape: Shape, items: Sequence[Item]
) -> list[Result]:
    evidence = _worker["evidence"]
    rig = Rig(evidence.project.model, shape)
    return [work(evidence, rig, item) for item in items]
