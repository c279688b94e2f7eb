"""A collection inside its flow: the run, its workers and its reports."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from handmill.collection.batches import Pending
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.progress import Progress
from handmill.collection.run import Request, Run, describe_detector, open_run
from handmill.collection.summary import Summary
from handmill.media.sources import plan
from handmill.settings import Settings
from handmill.sharing.card import write_card
from handmill.tasks.report import RunReporter
from handmill.tasks.scheduling import FindHands, batches
from handmill.tasks.workers import Threads, workers_for
from handmill.threads import one_thread

# What a caller in this process passes around Prefect, which would cap, store and show it.
caller: ContextVar[tuple[Request, Callable[[Progress], None]]] = ContextVar("caller")


@dataclass(frozen=True)
class Session:
    run: Run
    workers: Threads
    reporter: RunReporter

    def batches(self, for_each_source: FindHands) -> Iterator[Pending]:
        return batches(self.run, self.workers, for_each_source, self.reporter)

    def finish(self) -> Summary:
        summary = self.run.finish()
        write_contact_sheet(self.run.dataset)
        write_card(self.run.dataset)
        self.reporter.finish(summary, self.run.dataset)
        return summary


@contextmanager
def collecting(sources: str, out: str, given: Settings) -> Iterator[Session]:
    called = caller.get(None)
    request, watcher = called or (Request(plan([sources]), out.strip(), given), lambda _: None)
    # The dataset is let go first: losing its claim is what tells the workers to stop.
    with (
        one_thread(),
        workers_for(request.given) as workers,
        open_run(request, partial(workers.run, describe_detector)) as run,
    ):
        yield Session(run, workers, RunReporter(watcher))
