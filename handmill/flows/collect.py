"""The main job: download, extract, detect, fit, filter, write (Kulon et al. 2020, section 3.3)."""

import hashlib
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from prefect import flow, pause_flow_run
from prefect.runtime import deployment
from prefect.states import Completed, Failed, State
from pydantic import Field

from handmill.collection.backoff import Refusals
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.job import Job, Meter
from handmill.collection.pool import Pending, Pool, discard_parts
from handmill.collection.roster import Roster
from handmill.collection.summary import Summary
from handmill.flows.train import train
from handmill.media.sources import Plan, Source, plan
from handmill.network.settings import Training
from handmill.settings import Curating, Detecting, Fitting, Settings
from handmill.sharing.card import write_card
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch
from handmill.tasks.batches import fit_batch, refilter, write_batch
from handmill.tasks.dispatch import Dispatcher
from handmill.tasks.extract import load_detector
from handmill.tasks.report import ProgressArtifact, show_summary
from handmill.tasks.workers import Threads, unvisited, workers_for
from handmill.threads import one_thread

LONGEST_PAUSE_S = 24 * 3600
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    """What a caller in this process passes around Prefect, which would cap, store and show it."""

    plan: Plan
    on_progress: Callable[[Roster, Meter], None] = lambda *_: None


caller: ContextVar[Caller] = ContextVar("caller")


@flow(name="collect", persist_result=False)
def collect(
    sources: Annotated[
        str,
        Field(description="One a line: a link, or the worker's path to a link list, video, photo or folder."),
    ],
    out: Annotated[str, Field(description="The dataset: a folder on the worker, or s3://bucket/prefix.")],
    settings: Settings = Settings(),  # noqa: B008  (it is frozen)
) -> "State[Summary]":  # quoted, or Dask would pickle a class that its workers lack
    """Turn videos and photos into a curated dataset of 3D hand meshes. A rerun does only what is new."""
    summary = _train_if_asked(_collect(sources, out, settings), settings)
    return (Completed if summary.ok else Failed)(message=summary.headline, data=summary)


def _collect(sources: str, out: str, settings: Settings) -> Summary:
    """Apart from the flow, which Dask pickles by value with every global that it names."""
    called = caller.get(None) or Caller(plan([sources]))
    for problem in called.plan.problems:
        log.warning("%s", problem)
    # The dataset is let go first: losing its claim is what tells the workers to stop.
    with one_thread(), workers_for(settings) as workers:
        detector = workers.run(load_detector, settings=settings)
        with Dataset.create_or_edit(out, settings.model) as dataset:
            dataset.update(
                settings=settings.only(Detecting) | settings.only(Fitting) | settings.only(Curating)
            )
            run = _Run(dataset, workers, Job(dataset.folder.uri, dataset.claim, settings, detector), called)
            return run.complete()


def _train_if_asked(summary: Summary, settings: Settings) -> Summary:
    if settings.train == "off" or not summary.kept:
        return summary
    run = _run_folder(Dataset.open(summary.out), settings.train)
    train(summary.out, str(run), Training(preset=settings.train, device=settings.device))
    return replace(summary, run=run)


def _run_folder(dataset: Dataset, preset: str) -> Path:
    """Named after the samples, so that the same ones resume their run and new ones start another."""
    name = f"{preset}-{hashlib.sha256(dataset.ledger.shard_hashes.encode()).hexdigest()[:8]}"
    beside = Path(f"{dataset.folder.root}-runs")
    return (beside if dataset.folder.is_local else Path(beside.name).absolute()) / name


class _Run:
    def __init__(self, dataset: Dataset, workers: Threads, job: Job, called: Caller) -> None:
        self.dataset, self.workers, self.job, self.called = dataset, workers, job, called
        self.roster = Roster(dataset, job)
        self.progress = ProgressArtifact("progress", "Sources done")

    def complete(self) -> Summary:
        self.update_earlier_batches()
        sources = self.roster.enrol(self.called.plan.sources)
        log.info("%d of %d sources need work.", len(sources), len(self.called.plan.sources))
        while (sources := self.process(sources)) and deployment.id:
            log.warning("Paused with %d links left. Mend the cause or wait, then resume.", len(sources))
            pause_flow_run(timeout=LONGEST_PAUSE_S, poll_interval=2, key=f"refused-{self.roster.done}")
            self.roster.to_do += len(sources)
        write_contact_sheet(self.dataset)
        write_card(self.dataset)
        self.progress.show(1)
        show_summary(summary := self.roster.summary(self.called.plan.problems), self.dataset)
        log.info("%s", summary.headline)
        return summary

    def process(self, sources: list[Source]) -> list[Source]:
        """Returns the links that a site's refusal has postponed."""
        pool = Pool(self.dataset)
        refusals = Refusals(self.dataset.ledger)
        dispatcher = Dispatcher(self.workers, self.job, refusals, self.roster.enrol_playlist, self.tick)
        for extraction in dispatcher.extract(sources):
            self.roster.note(extraction.sources)
            pool.add(extraction)
            if pool.pending.is_full:
                self.fit_and_write(pool.drain())
        self.fit_and_write(pool.drain())
        return dispatcher.postponed

    def fit_and_write(self, pending: Pending) -> None:
        if pending.sources:
            batch = Batch(
                number=self.dataset.ledger.next_number,
                sources=pending.sources,
                detector=self.job.detector,
                seconds=dict(pending.seconds),
            )
            self.fit(batch, pending.files)
            write_batch(**unvisited(dataset=self.dataset, batch=batch))
        discard_parts(self.dataset.folder, pending.files)

    def update_earlier_batches(self) -> None:
        """Another solver refits stored detections, and other thresholds refilter stored fits."""
        for batch in self.dataset.ledger.batches:
            is_current = batch.origin != "collect" or batch.fitted_with == self.job.settings.solver
            if batch.found and not is_current:
                batch.fitted_with = batch.curated_with = None
                self.dataset.ledger.save(batch)
                self.fit(batch, [batch.hands])
                self.dataset.ledger.save(batch)
        if self.dataset.ledger.batches:
            refilter(**unvisited(dataset=self.dataset))

    def fit(self, batch: Batch, files: list[str]) -> None:
        if batch.found:
            fitted = self.workers.run(fit_batch, job=self.job, batch=batch, files=files)
            batch.sha256[batch.hands], batch.seconds["fit"] = fitted
        batch.fitted_with = self.job.settings.solver

    def tick(self) -> None:
        self.job.check()
        self.progress.show(min(self.roster.done / max(self.roster.to_do, 1), 0.99))
        self.called.on_progress(self.roster, self.job.meter)
