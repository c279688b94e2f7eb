"""Feeding a run's jobs to the workers, a few at a time, and taking their results back in the list's order."""

import errno
import logging
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from prefect import pause_flow_run
from prefect.runtime import deployment

from handmill.collection.batches import Pending
from handmill.collection.downloads import discard_download
from handmill.collection.extract import Extraction, as_source_error, finished_extraction
from handmill.collection.job import Job, StoppedError
from handmill.collection.run import Result, Run
from handmill.errors import SourceError, UsageError
from handmill.media.download import Playlist
from handmill.media.links import redact
from handmill.tasks.report import RunReporter
from handmill.tasks.workers import Threads

LONGEST_PAUSE_S = 24 * 3600
_TICK_S = 0.25
FindHands = Callable[[Job], Extraction]
log = logging.getLogger(__name__)


def batches(run: Run, workers: Threads, find_hands: FindHands, reporter: RunReporter) -> Iterator[Pending]:
    """The earlier batches that the settings change, and then each new one as soon as it is full."""
    yield from run.outdated_batches()
    while True:
        for job, result in _in_order(run, workers, find_hands, reporter):
            yield from run.add(job, result)
        yield from run.drain()
        if run.postponed and deployment.id:
            log.warning("Paused with %d links left. Mend the cause or wait, then resume.", len(run.postponed))
            pause_flow_run(timeout=LONGEST_PAUSE_S, poll_interval=2, key=f"refused-{uuid.uuid4()}")
            run.resume()
        if not run.jobs:
            return


def _in_order(
    run: Run, workers: Threads, find_hands: FindHands, reporter: RunReporter
) -> Iterator[tuple[Job, Result]]:
    started, woken = deque[Job](), threading.Event()
    running: dict[Any, Job] = {}
    results: dict[str, Result] = {}
    while run.jobs or started:
        woken.clear()
        for future in [future for future in running if future.done()]:
            job = running.pop(future)
            run.end(job, results.setdefault(job.source.id, _result(job, future)))
        width = workers.width()
        while run.jobs and len(running) < width:
            started.append(job := run.jobs.popleft())
            if refusal := run.start(job):
                results[job.source.id] = refusal
            else:
                running[future := workers.submit(_attempt, find_hands, job)] = job
                future.add_done_callback(lambda _: woken.set())
        while started and started[0].source.id in results:
            yield (job := started.popleft()), results.pop(job.source.id)
        run.workspace.check()
        reporter.show(run.progress)
        if running:
            woken.wait(_TICK_S)


def _attempt(find_hands: FindHands, job: Job) -> Result | Exception:
    """On a worker. A failure is a result, unless it would hit every source."""
    result: Result
    try:
        result = finished_extraction(job) or find_hands(job)
    except Playlist as playlist:
        result = playlist
    except Exception as error:
        if isinstance(error, StoppedError | UsageError) or getattr(error, "errno", None) == errno.ENOSPC:
            return error
        result = as_source_error(error).with_traceback(None)
        # For a terminal. Prefect's log has the failed task's own line.
        log.warning("%s failed: %s", job.source.public_uri, redact(str(result)), extra={"send_to_api": False})
    discard_download(job.folder, job.source.id)
    return result


def _result(job: Job, future: Any) -> Result:
    try:
        result = future.result()
    except CancelledError:
        raise OSError("the Dask scheduler was lost; run again to go on") from None
    except Exception as error:  # Dask gives up on a task that kills one worker after another
        log.error("%s took its worker down: %s", job.label, error)
        return SourceError("the Dask workers that took it died")
    if not isinstance(result, Result):
        raise result
    return result
