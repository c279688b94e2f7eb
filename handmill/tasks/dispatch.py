"""Feeding sources to the workers, a few at a time, and taking their results back in the list's order."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from handmill.collection.backoff import Refusals, site_of
from handmill.collection.extract import Extraction, failure
from handmill.collection.job import Job
from handmill.errors import SourceError
from handmill.media.sources import Source
from handmill.tasks.extract import Outcome, extract_sources
from handmill.tasks.workers import Threads

PHOTOS_A_TASK = 200
_TICK_S = 0.25
log = logging.getLogger(__name__)


@dataclass
class _Turn:
    group: list[Source]
    outcome: Outcome | None = None


class Dispatcher:
    """`wanted` picks the sources that need work from those of a playlist. `tick` is called while waiting.

    `postponed` are the sources that a site refused, or that were not tried once it had.
    """

    def __init__(
        self,
        workers: Threads,
        job: Job,
        refusals: Refusals,
        wanted: Callable[[Source, list[Source]], list[Source]],
        tick: Callable[[], None],
    ) -> None:
        self._workers, self._job, self._wanted, self._tick = workers, job, wanted, tick
        self._refusals = refusals
        self.postponed: list[Source] = []

    def extract(self, sources: Iterable[Source]) -> Iterator[Extraction]:
        waiting, turns = deque(_groups(sources)), deque[_Turn]()
        running: dict[Any, _Turn] = {}
        woken = threading.Event()
        while waiting or turns:
            woken.clear()
            for future in [future for future in running if future.done()]:
                turn = running.pop(future)
                turn.outcome = self._outcome(turn.group, future)
            width = self._workers.width()
            while waiting and len(running) < width:
                turns.append(turn := _Turn(group := waiting.popleft()))
                if self._refusals.of(group[0]):
                    turn.outcome = self._postpone(group[0])
                else:
                    future = self._workers.submit(
                        extract_sources, job=self._job, sources=group, label=_label(group)
                    )
                    future.add_done_callback(lambda _: woken.set())
                    running[future] = turn
            while turns and (outcome := turns[0].outcome):
                group = turns.popleft().group
                if outcome.listed:
                    waiting += _groups(self._wanted(group[0], outcome.listed))
                yield outcome.extraction
            self._tick()
            if running:
                woken.wait(_TICK_S)

    def _outcome(self, group: list[Source], future: Any) -> Outcome:
        try:
            state = future.result()
        except CancelledError:
            raise OSError("the Dask scheduler was lost; run again to go on") from None
        except Exception as error:  # Dask gives up on a task that kills one worker after another
            log.error("%s took its worker down: %s", _label(group), error)
            lost = SourceError("the Dask workers that took it died")
            return Outcome(Extraction(sources=[failure(self._job, source, lost) for source in group]))
        outcome = state.result(raise_on_failure=False)
        if not isinstance(outcome, Outcome):
            raise outcome
        return self._postpone(group[0]) if self._refusals.note(group[0], outcome.error) else outcome

    def _postpone(self, source: Source) -> Outcome:
        self.postponed.append(source)
        record = self._job.record(source, state="postponed", cause=str(self._refusals.of(source)))
        return Outcome(Extraction(sources=[record]))


def _groups(sources: Iterable[Source]) -> Iterator[list[Source]]:
    for is_photo, run in itertools.groupby(sources, lambda source: source.kind == "photo"):
        while group := list(itertools.islice(run, PHOTOS_A_TASK if is_photo else 1)):
            yield group


def _label(group: list[Source]) -> str:
    name = group[0].id if site_of(group[0]) else Path(group[0].uri).name
    return name if len(group) == 1 else f"{len(group)} photos from {name}"
