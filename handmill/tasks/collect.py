"""The tasks of a collection. A source's run on one worker, which alone holds its video."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from handmill.collection import batches, curate, downloads, extract, sequences
from handmill.collection.batches import Pending
from handmill.collection.downloads import Media
from handmill.collection.extract import Extraction, Frames
from handmill.collection.job import Job, Workspace
from handmill.collection.run import Run
from handmill.hand.model import load_model
from handmill.tasks.pacing import SharedPace
from handmill.tasks.task import task

log = logging.getLogger(__name__)


@task("Download {job.source.public_uri}")
def download(job: Job) -> Media:
    media = downloads.fetch(job, SharedPace.of(job, job.source))
    if job.kept_video:
        log.info("Took the video that the dataset has kept.")
        return media
    megabytes, seconds = media.path.stat().st_size / 1e6, media.seconds["download"]
    log.info("Downloaded %.1f MB in %.1f s (%.1f MB/s).", megabytes, seconds, megabytes / seconds)
    return media


@task("Choose frames of {media.record.title:.100}")
def choose_frames(job: Job, media: Media) -> Frames:
    frames = extract.sample_frames(job, media)
    log.info("Chose %d of %d frames.", len(frames.indices), len(frames.video.timestamps))
    return frames


@task("Detect hands in {frames.media.record.title:.100}")
def detect(job: Job, frames: Frames) -> Extraction:
    return _logged(partial(extract.detect_video, job, frames))


@task("Detect hands in {job.label}")
def detect_in_photos(job: Job) -> Extraction:
    return _logged(partial(extract.detect_photos, job))


@task("Fit batch {pending.batch.number}")
def fit(workspace: Workspace, pending: Pending) -> Pending:
    return batches.run_stages(workspace, pending)


@task("Filter batch {pending.batch.number}")
def filter_hands(run: Run, pending: Pending) -> Pending:
    sources = (filtered := curate.filter_batch(run.dataset, pending)).batch.sources
    dropped = sum((Counter(source.dropped) for source in sources), Counter[str]())
    reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.most_common()) or "none"
    log.info(
        "Kept %d of %d hands. Dropped: %s.", sum(each.kept for each in sources), filtered.batch.found, reasons
    )
    return filtered


@task("Follow people in batch {pending.batch.number}")
def follow_people(workspace: Workspace, pending: Pending) -> Pending:
    return sequences.follow_batch(
        workspace.folder, pending, partial(load_model, pending.model), workspace.check
    )


@task("Write batch {pending.batch.number}")
def write(run: Run, pending: Pending) -> Pending:
    run.write(pending)
    return pending


def _logged(detection: Callable[[], Extraction]) -> Extraction:
    started = time.perf_counter()
    sources = (extraction := detection()).sources
    frames, found = sum(each.frames for each in sources), sum(each.found for each in sources)
    seconds = time.perf_counter() - started
    for record in sources:
        if record.cause:
            log.warning("%s: %s", record.uri, record.cause)
    log.info(
        "Found %d hands in %d frames in %.1f s (%.0f frames/s).", found, frames, seconds, frames / seconds
    )
    return extraction
