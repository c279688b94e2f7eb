"""One run on a dataset: the jobs that it hands out, the batches that come of them, and its summary."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from handmill import local_paths
from handmill.collection.backoff import Refusals
from handmill.collection.batches import Pending, Recipe
from handmill.collection.changes import Snapshot
from handmill.collection.choices import Choices, stored_at
from handmill.collection.curate import settle, write_batch
from handmill.collection.extract import Extraction, discard_parts, failure
from handmill.collection.folders import FrameFolders
from handmill.collection.job import Job, Workspace, detect_stage, record_of
from handmill.collection.pool import Pool
from handmill.collection.progress import Progress
from handmill.collection.setbacks import Setbacks, removed
from handmill.collection.summary import Summary, settings_text
from handmill.collection.texts import read_again
from handmill.collection.wishes import measures_of
from handmill.collection.worklist import Worklist
from handmill.detection.description import DetectorInfo
from handmill.detection.registry import describe
from handmill.errors import SourceError, UsageError
from handmill.fitting.devices import check_device
from handmill.hand.model import load_model
from handmill.media.download import Playlist
from handmill.media.sources import Plan
from handmill.settings import Detecting, Settings
from handmill.stages.stage import Stage, load_stages
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Origin

# What a job ends with.
Result = Extraction | Playlist | SourceError
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """With a `network`, its meshes take the place of the fit's, and nothing is filtered."""

    plan: Plan
    out: str
    given: Settings
    network: Stage | None = None

    @property
    def origin(self) -> Origin:
        return "predict" if self.network else "collect"


def describe_detector(settings: Settings) -> DetectorInfo:
    check_device(settings.solver, settings.device)  # or the first fit would fail, hours into the run
    return describe(detect_stage(settings).load_detector()).model_copy(update={"name": settings.detector})


@contextmanager
def open_run(
    request: Request, describe: Callable[[Settings], DetectorInfo] = describe_detector
) -> Iterator["Run"]:
    """Claim the dataset. A setting that cannot work is refused before the dataset remembers it."""
    choices, stored = Choices(request.given), stored_at(request.out)
    load_stages(choices.over(stored)["stages"])
    if not stored or choices.chosen.keys() & Detecting.model_fields or request.given.device != "cpu":
        describe(choices.settings(stored))
    is_known = stored and not request.given.model
    model = Dataset.open(request.out).model if is_known else load_model(request.given.model)
    with Dataset.create_or_edit(request.out, model, request.origin) as dataset:
        yield Run(dataset, request, choices, describe)


class Run:
    """`jobs` wait to be started. `postponed` are those that a site's refusal has kept from it."""

    def __init__(
        self,
        dataset: Dataset,
        request: Request,
        choices: Choices,
        describe: Callable[[Settings], DetectorInfo],
    ) -> None:
        self.dataset, self.workspace = dataset, Workspace(dataset.folder.uri, dataset.claim)
        self.jobs, self.postponed, self.progress = deque[Job](), dict[str, Job](), Progress()
        self._request, self._before = request, Snapshot(dataset.ledger)
        self._recipe = _recipe(dataset, request, choices)
        dataset.update(settings=choices.over(dataset.info.settings))
        self._worklist = Worklist(dataset, choices, describe, afresh=bool(request.network))
        self._pool, self._refusals = Pool(dataset, request.origin), Refusals(dataset.ledger)
        self._setbacks = Setbacks(self._refusals, self._worklist.failure_key)
        self._playlists: set[str] = set()
        self._tried: dict[str, Job] = {}
        sources = FrameFolders(dataset, request.given.folder_fps).joined(request.plan.sources)
        files = (source.uri for source in sources if source.kind in ("video", "photo"))
        local_paths.remember({local_paths.key_of(path): Path(path) for path in files})
        for problem in request.plan.problems:
            log.warning("%s", problem)
        self._enqueue(self._worklist.jobs(sources))
        log.info("%d of %d sources need work.", self.progress.sources_to_do, len(sources))
        log.info("Settings for new sources: %s.", settings_text(dataset.info.settings) or "the defaults")

    def outdated_batches(self) -> Iterator[Pending]:
        """Those with a source that has changed, or that the settings want fitted or filtered otherwise."""
        settle(self.dataset)
        for number in [batch.number for batch in self.dataset.ledger.batches]:
            if batch := self.dataset.ledger.batch(number):
                is_amended = self._amend(pending := Pending(batch))
                if (batch.origin != "predict" and self._recipe.apply(pending)) or is_amended:
                    yield pending

    def start(self, job: Job) -> SourceError | None:
        """Returns the refusal of the job's site, if that is to be left alone."""
        self.progress.running.add(job.meter)
        if refusal := self._refusals.of(job.source):
            self.postponed[job.source.id] = job
        return refusal

    def end(self, job: Job, result: Result) -> None:
        """Call as soon as a job that was started ends, so that a refusing site gets no more links."""
        if self._refusals.note(job.source, result if isinstance(result, SourceError) else None):
            self.postponed[job.source.id] = job
        if isinstance(result, SourceError):
            self._tried[job.source.id] = job

    def add(self, job: Job, result: Result) -> Iterator[Pending]:
        """Call in the jobs' order. Yields the batches that the result fills."""
        extraction = self._extraction(job, result)
        self.progress.finish(job.meter, len(job.sources), extraction.sources)
        for record in extraction.sources:
            source = self._worklist.listed[record.id]
            record.group, record.split = source.group, source.split
            for name, value in source.measures.items():
                setattr(record, name, value)
            if record.digest and not self._worklist.admits(record.digest):
                record.state = "removed"
            elif record.kind in ("video", "photo") and not job.stored:  # it may have moved since a killed run
                record.uri, record.path_key = source.name, local_paths.key_of(source.uri)
            self._setbacks.note(source, record, result if isinstance(result, SourceError) else None)
        done = [record for record in extraction.sources if record.state == "done"]
        yield from self._prepared(self._pool.add(job, extraction.model_copy(update={"sources": done})))

    def drain(self) -> Iterator[Pending]:
        """The last batch, with the failures, and then those that the new sources change."""
        self._pool.add_failures(self._setbacks.failures())
        yield from self._prepared(self._pool.drain())
        self._enqueue(self._worklist.reconsider())
        if self._worklist.identities.amended:
            yield from self.outdated_batches()

    def resume(self) -> None:
        """Enqueue the postponed jobs again, after those whose failures led to the refusal."""
        tried = {source.id: self._tried[source.id] for source in self._refusals.lift()}
        self._enqueue((tried | self.postponed).values())
        self.postponed.clear()

    def write(self, pending: Pending) -> None:
        if pending.batch.sources or self.dataset.ledger.batch(pending.batch.number):
            write_batch(self.dataset, pending)
        discard_parts(self.dataset.folder, pending.detections)

    def finish(self) -> Summary:
        settle(self.dataset)
        if changes := self._before.changes(self.dataset.ledger):
            self.dataset.update(changes=changes)
        records = [
            self._setbacks.of(source) or self.dataset.ledger.get(source.id) or removed(source)
            for source in self._worklist.listed.values()
            if source.id not in self._playlists
        ]
        return replace(
            Summary.of(self.dataset), sources=records, problems=self._request.plan.problems, changes=changes
        )

    def _enqueue(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.jobs.append(job)
            self.progress.sources_to_do += len(job.sources)

    def _extraction(self, job: Job, result: Result) -> Extraction:
        if isinstance(result, Extraction):
            return result
        if job.source.id in self.postponed:
            return Extraction(sources=[record_of(job.source, state="postponed", cause=str(result))])
        if isinstance(result, Playlist) and {source.id for source in result.sources} <= self._playlists:
            result = SourceError("it lists only playlists that lead back to it")
        if isinstance(result, SourceError):
            return Extraction(sources=[failure(source, result, permanent=False) for source in job.sources])
        self._playlists.add(job.source.id)  # it has no record, so every run looks for new videos in it
        self._setbacks.forget(job.source)
        self.dataset.ledger.forget([job.source.id])
        self._enqueue(self._worklist.jobs(result.sources))
        return Extraction(sources=[])

    def _amend(self, pending: Pending) -> bool:
        """A source without hands has nothing to keep once it is replaced."""
        batch, amended = pending.batch, self._worklist.identities.amended
        before = batch.sources
        after = [source.model_copy(update=amended.pop(source.id, {})) for source in before]
        pairs = [(old, new) for old, new in zip(before, after, strict=True) if old.found]
        if any(measures_of(old) != measures_of(new) for old, new in pairs):
            batch.stages = []  # so that they all run again
        if ids := [new.id for old, new in pairs if old.subtitles_key != new.subtitles_key]:
            read_again(self.dataset.folder, pending, {i: Path(self._worklist.listed[i].uri) for i in ids})
        gone = {each.id for each in after if each.state == "replaced" and not each.found}
        self.dataset.ledger.forget(gone)
        batch.sources = [source for source in after if source.id not in gone]
        return batch.sources != before

    def _prepared(self, batches: Iterable[Pending]) -> Iterator[Pending]:
        for pending in batches:
            self._recipe.apply(pending)
            yield pending


def _recipe(dataset: Dataset, request: Request, choices: Choices) -> Recipe:
    settings = choices.settings(dataset.info.settings, with_paths=False)
    own = load_stages(settings.stages)
    ran = (stage for batch in dataset.ledger.batches for stage in batch.stages)
    stored = {name: kind for stage in ran for name, kind in stage.columns.items()}
    for name, kind in (column for stage in own for column in stage.provenance.columns.items()):
        if stored.get(name, kind) != kind:
            raise UsageError(
                f"the dataset's column {name} holds {stored[name]}: give the new one another name"
            )
    named = frozenset(stage.name for stage in own if "stages" in choices.chosen)
    added = [request.network, *own] if request.network else own
    return Recipe(settings.model_copy(update={"model": dataset.model.path}), added, named)
