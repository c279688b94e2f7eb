"""How a link is downloaded, and where its video lies until its detection ends."""

import hashlib
import shutil
from pathlib import Path

from platformdirs import user_cache_path

from handmill.collection.job import Job
from handmill.media.download import DownloadOptions
from handmill.settings import Settings
from handmill.storage.dataset import DOWNLOADS, VIDEOS
from handmill.storage.folder import Folder


def download_options(settings: Settings) -> DownloadOptions:
    return DownloadOptions(
        cookies=settings.cookies,
        proxy=settings.proxy.get_secret_value() if settings.proxy else None,
        timeout_s=settings.timeout_s,
        max_hours=settings.max_hours,
        creative_commons_only=settings.creative_commons,
    )


def downloads_of(folder: Folder) -> Path:
    """The same place in every run, so that a rerun finds what a killed one had downloaded."""
    if folder.is_local:
        return Path(folder.path(DOWNLOADS))
    return user_cache_path("handmill") / DOWNLOADS / hashlib.sha256(folder.uri.encode()).hexdigest()[:16]


def keep_video(job: Job, source_id: str, path: Path) -> None:
    job.folder.copy_in(f"{VIDEOS}/{source_id}{path.suffix}", path)


def discard_download(folder: Folder, source_id: str) -> None:
    shutil.rmtree(downloads_of(folder) / source_id, ignore_errors=True)
