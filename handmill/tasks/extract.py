"""Download and detection. A source's stages run on one worker, which alone holds its video."""

import errno
import logging
import time
import traceback
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from prefect.states import Completed, Failed, State

from handmill.collection import extract
from handmill.collection.backoff import with_retries
from handmill.collection.downloads import discard_download, download_options, downloads_of, keep_video
from handmill.collection.extract import Extraction
from handmill.collection.job import Job, StoppedError, detector_of
from handmill.detection.registry import describe
from handmill.errors import SourceError, UsageError
from handmill.fitting.devices import check_device
from handmill.media.download import Download, Playlist, download, expand
from handmill.media.links import redact
from handmill.media.probing import probe
from handmill.media.sources import Source
from handmill.settings import Settings
from handmill.storage.ledger import SourceRecord
from handmill.tasks.pacing import SharedPace
from handmill.tasks.stage import stage

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """`listed` are a playlist's videos. `error` is what the sources failed with."""

    extraction: Extraction
    listed: list[Source] = field(default_factory=list)
    error: SourceError | None = None


@stage("load the detector")
def load_detector(settings: Settings) -> dict[str, Any]:
    check_device(settings.solver, settings.device)  # or the first fit would fail, hours into the run
    return describe(detector_of(settings)).model_dump(mode="json") | {"name": settings.detector}


@stage("{label}")
def extract_sources(job: Job, sources: list[Source], label: str) -> "State[Outcome]":
    """One link or video, or a group of photos. A failure is an outcome, unless it would hit every source."""
    try:
        extraction = extract.finished_extraction(job, sources)
        if extraction is None:
            extraction = _extract(job, sources)
            if all(record.state == "done" for record in extraction.sources):
                extract.mark_finished(job, sources, extraction)
        outcome = Outcome(extraction)
    except Playlist as playlist:
        log.info("%s lists %d videos.", sources[0].public_uri, len(playlist.sources))
        outcome = Outcome(Extraction(sources=[]), listed=list(playlist.sources))
    except Exception as error:
        if isinstance(error, StoppedError | UsageError) or getattr(error, "errno", None) == errno.ENOSPC:
            raise
        if not isinstance(error, SourceError):
            log.error("%s", redact(traceback.format_exc()))
        failures = [extract.failure(job, source, error) for source in sources]
        outcome = Outcome(
            Extraction(sources=failures), error=error if isinstance(error, SourceError) else None
        )
    discard_download(job.folder, sources[0].id)
    failures = [record for record in outcome.extraction.sources if record.state != "done"]
    for record in failures:
        log.warning("%s failed: %s", record.uri, record.cause)
    return Failed(message=failures[0].cause, data=outcome) if failures else Completed(data=outcome)


def _extract(job: Job, sources: list[Source]) -> Extraction:
    source, started = sources[0], time.perf_counter()
    if source.kind == "photo":
        return _logged(extract.extract_photos(job, sources), started)
    if source.kind == "video":
        path = Path(source.uri)
        return _logged(extract.extract_video(job, job.record(source, title=path.name), probe(path)), started)
    video: Any = download_video(job, source, source.id, return_state=True).result(raise_on_failure=False)
    if not isinstance(video, Download):
        raise video
    download_s = time.perf_counter() - started
    record = job.record(source, title=video.title or "", uploader=video.uploader, licence=video.licence)
    extraction = detect_video(job, record, video.path, (video.title or source.id)[:100])
    if job.settings.keep_videos:
        keep_video(job, source.id, video.path)
    extraction.seconds["download"] = download_s
    return extraction


@stage("download {label}")
def download_video(job: Job, source: Source, label: str) -> "State[Download | Exception]":
    """Retries passing failures. Errors travel as data, since a traceback could show a link's credentials."""
    try:
        return Completed(
            data=with_retries(source, partial(_download, job, source), SharedPace.of(job, source))
        )
    except Playlist as playlist:
        return Completed(data=playlist)
    except SourceError as error:
        return Failed(message=str(error), data=error)


def _download(job: Job, source: Source) -> Download:
    options, started = download_options(job.settings), time.perf_counter()
    if source.kind == "playlist":
        raise Playlist(expand(source, options))
    video = download(source, downloads_of(job.folder) / source.id, options, on_progress=job.check)
    megabytes, seconds = video.path.stat().st_size / 1e6, time.perf_counter() - started
    log.info("Downloaded %.1f MB in %.1f s (%.1f MB/s).", megabytes, seconds, megabytes / seconds)
    return video


@stage("detect {label}")
def detect_video(job: Job, record: SourceRecord, path: Path, label: str) -> Extraction:
    started = time.perf_counter()
    return _logged(extract.extract_video(job, record, probe(path)), started)


def _logged(extraction: Extraction, started: float) -> Extraction:
    frames, found = (
        sum(getattr(each, count) for each in extraction.sources) for count in ("frames", "found")
    )
    seconds = time.perf_counter() - started
    log.info(
        "Found %d hands in %d frames in %.1f s (%.0f frames/s).", found, frames, seconds, frames / seconds
    )
    return extraction
