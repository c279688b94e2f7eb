"""How a link is downloaded, and where its video lies until its detection ends."""

import hashlib
import logging
import shutil
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path

from handmill.collection.backoff import Pace, with_retries
from handmill.collection.job import Job, record_of
from handmill.collection.texts import stored_texts
from handmill.errors import SourceError
from handmill.media.download import Download, DownloadOptions, Playlist, download, download_texts, expand
from handmill.media.texts import Text
from handmill.settings import Settings
from handmill.storage.folder import Folder
from handmill.storage.layout import DOWNLOADS, VIDEOS
from handmill.storage.ledger import SourceRecord

log = logging.getLogger(__name__)


@dataclass
class Media:
    """A source's video on this machine."""

    record: SourceRecord
    path: Path
    seconds: dict[str, float] = field(default_factory=dict)
    made_by: list[str] = field(default_factory=list)
    site_texts: list[Text] = field(default_factory=list)

    @classmethod
    def of_file(cls, job: Job) -> "Media":
        return cls(record_of(job.source), Path(job.source.uri))


def fetch(job: Job, pace: Pace) -> Media:
    """Download a link, waiting out the failures that soon pass. Raises Playlist if it lists videos."""
    started, source = time.perf_counter(), job.source
    if job.stored and job.kept_video:
        facts = job.stored.model_dump(include={"title", "uploader", "licence"})
        return Media(
            record_of(source, **facts),
            job.folder.as_file(job.kept_video, downloads_of(job.folder) / source.id),
            site_texts=_texts_of_kept(job, pace) if job.settings.motion else [],
        )
    video = with_retries(source, partial(_download, job), pace)
    if job.settings.keep_videos:
        job.folder.copy_in(f"{VIDEOS}/{source.id}{video.path.suffix}", video.path)
    record = record_of(source, title=video.title or "", uploader=video.uploader, licence=video.licence)
    return Media(
        record, video.path, {"download": time.perf_counter() - started}, site_texts=video.texts or []
    )


def _texts_of_kept(job: Job, pace: Pace) -> list[Text]:
    """The stored ones, or else the site is asked once: the link may be dead."""
    source = job.source
    if job.stored_texts and (texts := stored_texts(job.folder, job.stored_texts, source.id)):
        return texts
    pace.wait_for_turn()
    try:
        return download_texts(source, downloads_of(job.folder) / source.id, download_options(job.settings))
    except (SourceError, Playlist) as error:
        log.warning("%s goes without the site's subtitles: %s", source.public_uri, error)
        return []


def _download(job: Job) -> Download:
    source, options = job.source, download_options(job.settings)
    if source.kind == "playlist":
        raise Playlist(expand(source, options))
    return download(source, downloads_of(job.folder) / source.id, options, on_progress=job.check)


def download_options(settings: Settings) -> DownloadOptions:
    return DownloadOptions(
        cookies=settings.cookies,
        proxy=settings.proxy.get_secret_value() if settings.proxy else None,
        timeout_s=settings.timeout_s,
        max_hours=settings.max_hours,
        creative_commons_only=settings.creative_commons,
        with_texts=settings.motion,
    )


def downloads_of(folder: Folder) -> Path:
    """The same place in every run, so that a rerun finds what a killed one had downloaded."""
    if folder.is_local:
        return Path(folder.path(DOWNLOADS))
    return user_cache_path("handmill") / DOWNLOADS / hashlib.sha256(folder.uri.encode()).hexdigest()[:16]


def kept_videos(folder: Folder) -> dict[str, str]:
    """Their names in the dataset, by source."""
    return {
        PurePosixPath(entry.base_name).stem: f"{VIDEOS}/{entry.base_name}" for entry in folder.entries(VIDEOS)
    }


def discard_download(folder: Folder, source_id: str) -> None:
    shutil.rmtree(downloads_of(folder) / source_id, ignore_errors=True)
