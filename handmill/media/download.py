"""Downloads links and lists playlists with yt-dlp."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from handmill.errors import NotYetError, PermanentError, SourceError
from handmill.media import cookies, links
from handmill.media.failures import LIVE
from handmill.media.listener import Listener
from handmill.media.site_texts import site_texts
from handmill.media.sources import Source, link_source
from handmill.media.texts import Text

logger = logging.getLogger(__name__)

MAX_PLAYLIST_VIDEOS = 10_000
MAX_BYTES = 50 * 10**9

Info = dict[str, Any]

_RECEIPT = "download.json"
_RETRIES, _MOST_RETRIES, _BYTES_A_RETRY = 2, 10, 20 * 10**6
_FILE_AT_ADDRESS = re.compile(r"https?://([^/]*@)?(localhost|[\d.]+)(:\d+)?/[^?]*\.(mp4|mkv|webm|mov)(\?.*)?")
_YT_DLP = {
    # No sound, and H.264 up to 1080 lines on the shorter side, which is the cheapest to decode.
    # YouTube's "-sr" formats are upscaled by a network, which invents detail.
    "format": "bv[format_id!*=-sr]/b*[vcodec!=?none]",
    "format_sort": ["res:1080", "vcodec:h264"],
    "noplaylist": True,
    "extract_flat": "in_playlist",
    "playlistend": MAX_PLAYLIST_VIDEOS + 1,
    "skip_unavailable_fragments": False,
    # Otherwise a playlist ends, without an error, at the first page that YouTube fails to send.
    "extractor_args": {"youtube": {"raise_incomplete_data": ["true"]}},
    "retries": _RETRIES,
    "fragment_retries": _RETRIES,
    "retry_sleep_functions": dict.fromkeys(("http", "fragment"), lambda n: min(0.05 * 2**n, 10)),
    "continuedl": False,
    "noprogress": True,
    "color": "never",
}


@dataclass(frozen=True)
class DownloadOptions:
    """`timeout_s` bounds each silence of the server, not the whole download."""

    cookies: Path | None = None
    proxy: str | None = field(default=None, repr=False)
    timeout_s: float = 30.0
    max_hours: float = 4
    creative_commons_only: bool = False
    with_texts: bool = False


@dataclass(frozen=True)
class Download:
    path: Path
    title: str | None
    uploader: str | None
    """The site and its stable name for the uploader, such as `youtube:UC...`."""
    licence: str | None
    texts: list[Text] | None = None
    """None if they were not asked for."""


class Playlist(Exception):
    """The link leads to several videos, as a feed does. Collect its `sources` in its place."""

    def __init__(self, sources: list[Source]) -> None:
        super().__init__(sources)
        self.sources = sources


def is_youtube(source: Source) -> bool:
    return source.uri.startswith(f"{links.YOUTUBE}/")


def expand(source: Source, options: DownloadOptions) -> list[Source]:
    """The videos of a playlist or channel, in its order, without visiting each. There is at least one.

    A clip, or a channel's live page, gives the whole video that it shows.
    """
    with _session(source, options) as ydl:
        return _playlist_sources(ydl, source, _list(ydl, source))


def download(
    source: Source, folder: Path, options: DownloadOptions, on_progress: Callable[[], None] = lambda: None
) -> Download:
    """Fetch one video into a folder of its own, unless it is there already. Raises Playlist for several.

    `on_progress` is called often; what it raises stops the download and reaches the caller unchanged.
    """
    if (finished := _finished(folder)) and (finished.texts is not None or not options.with_texts):
        _check_licence(finished.licence, options)
        return finished
    with _session(source, options, on_progress) as ydl:
        info = _one_video(ydl, source)
        if info.get("is_live") or info.get("live_status") in ("is_live", "is_upcoming"):
            raise NotYetError(LIVE, "live")
        check_length(info.get("duration") or 0, options.max_hours)
        _check_licence(info.get("license"), options, ydl.params["logger"].rate_limit)
        path = _transfer(ydl, info, folder)
        texts = site_texts(ydl, info, folder) if options.with_texts else None
        result = Download(path, _title(info), _uploader(info), info.get("license"), texts)
        receipt = asdict(result) | {"path": path.name, "bytes": path.stat().st_size}
        (folder / _RECEIPT).write_text(json.dumps(receipt))
    return result


def download_texts(source: Source, folder: Path, options: DownloadOptions) -> list[Text]:
    """The subtitles and chapters alone."""
    with _session(source, options) as ydl:
        folder.mkdir(parents=True, exist_ok=True)
        return site_texts(ydl, _one_video(ydl, source), folder)


def check_length(duration_s: float, max_hours: float) -> None:
    if duration_s > max_hours * 3600:
        raise PermanentError(
            f"it lasts {duration_s / 3600:.3g} hours, more than --max-hours allows", "too-long"
        )


def is_creative_commons(licence: str | None) -> bool:
    return bool(re.search(r"creative ?commons|\bcc(0|\b)", licence or "", re.I))


def _check_licence(
    licence: str | None, options: DownloadOptions, rate_limit: SourceError | None = None
) -> None:
    """`rate_limit` is a failure that may have kept the site from stating the licence."""
    if options.creative_commons_only and not is_creative_commons(licence):
        if rate_limit and not licence:
            raise rate_limit
        raise PermanentError(
            f"the licence is not Creative Commons ({licence or 'none is stated'})", "licence"
        )


def _finished(folder: Path) -> Download | None:
    """The receipt is written last, so a download without a whole one is partial."""
    try:
        receipt = json.loads((folder / _RECEIPT).read_text())
        path = folder / receipt.pop("path")
        receipt["texts"] = receipt.get("texts") and [Text(*each) for each in receipt["texts"]]
        return Download(path, **receipt) if receipt.pop("bytes") == path.stat().st_size else None
    except (FileNotFoundError, json.JSONDecodeError):
        return None


def _list(ydl: Any, source: Source) -> Info:
    """A playlist. A link that stands for one video gives a playlist of that video."""
    info = ydl.extract_info(source.uri, download=False, process=False)
    if not info.get("url", "").startswith(links.WATCH):
        info = ydl.process_ie_result(info, download=False)
    link = info.get("webpage_url") if "formats" in info else info.get("url")
    return info if "entries" in info else {"entries": [{"url": link}]}


def _one_video(ydl: Any, source: Source) -> Info:
    info = ydl.extract_info(source.uri, download=False)
    if "entries" not in info:
        return info
    if len(info["entries"]) == 1 and "formats" in info["entries"][0]:  # A page with one video in it.
        return info["entries"][0]
    raise Playlist(_playlist_sources(ydl, source, info))


def _transfer(ydl: Any, info: Info, folder: Path) -> Path:
    """yt-dlp's own naming is bypassed, as it expands `$` and `%` in the folder's path."""
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob("video.*"):
        leftover.unlink()
    path = folder / f"video.{info['ext'] if info['ext'].isalnum() else 'bin'}"
    listener = ydl.params["logger"]
    listener.is_transferring = True
    # yt-dlp counts retries over the whole file, and a large one meets more hiccups.
    size = info.get("filesize") or info.get("filesize_approx") or 0
    ydl.params["retries"] = min(_RETRIES + int(size // _BYTES_A_RETRY), _MOST_RETRIES)
    succeeded, _ = ydl.dl(str(path), info)
    if not succeeded:
        raise listener.explain(listener.last_error)
    return path


def _playlist_sources(ydl: Any, playlist: Source, info: Info) -> list[Source]:
    """What a list's row says of the playlist holds for its videos."""
    sources: dict[str, Source] = {}
    for source in _walk(ydl, info, depth=2):
        if source.id != playlist.id:
            sources.setdefault(
                source.id,
                replace(playlist, **{name: getattr(source, name) for name in ("id", "uri", "kind", "name")}),
            )
        if len(sources) > MAX_PLAYLIST_VIDEOS:
            raise PermanentError(
                f"the playlist is over the limit of {MAX_PLAYLIST_VIDEOS:,} videos", "too-long"
            )
    if not sources:  # It may be filled later, and a site that has changed its pages gives none either.
        raise NotYetError("the playlist has no videos", "empty")
    return list(sources.values())


def _walk(ydl: Any, playlist: Info, depth: int) -> Iterator[Source]:
    """A channel is a playlist of tabs, and a tab may be a playlist of playlists."""
    for entry in filter(None, playlist.get("entries", ())):
        if "entries" in entry:
            yield from _walk(ydl, entry, depth)
            continue
        link = entry.get("manifest_url") or entry.get("url") or ""
        try:
            source = link_source(link.partition("#__youtubedl_smuggle")[0])
        except ValueError as error:
            logger.warning("Skipping the playlist entry %r: %s", links.redact(link), error)
            continue
        if source.kind == "link":
            yield source
        elif depth:
            yield from _walk(ydl, _list(ydl, source), depth - 1)


def _title(info: Info) -> str | None:
    """A bare file's title is the end of its link."""
    title = info.get("title")
    return links.redact(title) if title and info.get("direct") else title


def _uploader(info: Info) -> str | None:
    name = info.get("channel_id") or info.get("uploader_id") or info.get("uploader")
    site = info["extractor_key"].lower()
    if site == "generic":
        site = urlsplit(info["webpage_url"]).hostname
    return f"{site}:{name}" if name else None


@contextmanager
def _session(
    source: Source, options: DownloadOptions, on_progress: Callable[[], None] = lambda: None
) -> Iterator[Any]:
    """A YoutubeDL whose failures leave as SourceErrors, with no credential in them or in their traceback."""
    listener = Listener(on_progress, MAX_BYTES)
    hooks = {"logger": listener, "progress_hooks": [listener.progress]}
    network = {"proxy": options.proxy, "socket_timeout": options.timeout_s}
    login = {"cookiefile": options.cookies and cookies.checked_copy(options.cookies)}
    try:
        with _youtube_dl(source, _YT_DLP | hooks | network | login) as ydl:
            ydl.urlopen = partial(listener.request, ydl.urlopen)
            yield ydl
    except Exception as error:
        if listener.stopped_by is None and isinstance(error, SourceError | Playlist):
            raise
        raise listener.stopped_by or listener.explain(str(error)) from None


def _youtube_dl(source: Source, params: Info) -> Any:
    from yt_dlp import YoutubeDL

    if not _FILE_AT_ADDRESS.fullmatch(source.uri):
        return YoutubeDL(params)
    # No site's extractor can claim this link, and trying them all takes longer than a local download.
    ydl = YoutubeDL(params, auto_init=False)
    ydl.get_info_extractor("Generic")
    return ydl
