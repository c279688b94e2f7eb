"""The subtitles and chapters that a site has for a video, through yt-dlp."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from handmill.media import texts
from handmill.media.texts import Text

logger = logging.getLogger(__name__)

MAX_LANGUAGES = 3


def site_texts(ydl: Any, info: dict[str, Any], folder: Path) -> list[Text]:
    """`info` is yt-dlp's, and `folder` takes the files."""
    listener = ydl.params["logger"]
    listener.max_bytes, listener.is_transferring = texts.MAX_BYTES, True
    found = [
        Text("chapter", None, each["start_time"], each["end_time"], each["title"])
        for each in info.get("chapters") or ()
        if all(each.get(name) is not None for name in ("start_time", "end_time", "title"))
    ]
    for language, track, is_automatic in _tracks(info):
        (path := folder / f"subtitles.{track['ext']}").unlink(missing_ok=True)
        try:
            if track.get("data") is not None:
                path.write_text(track["data"], "utf-8")
            elif not ydl.dl(str(path), {"http_headers": info.get("http_headers")} | track, subtitle=True)[0]:
                raise ValueError(listener.last_error)
        except Exception as error:
            listener.on_progress()  # a run that has ended still stops here
            logger.warning(
                "The subtitles in %r are left out: %s",
                language,
                listener.stopped_by or listener.explain(str(error)),
            )
            listener.stopped_by = None
            continue
        found += texts.read_subtitles(path, language, rolls=is_automatic)
    return found


def _tracks(info: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """The video's own language first, and then English. Automatic captions serve if there are no others."""
    spoken = (info.get("language") or "").partition("-")[0]
    written, automatic = (_readable(info.get(name) or {}) for name in ("subtitles", "automatic_captions"))
    ranks = {"en": 1, spoken: 0}
    for language in sorted(written, key=lambda name: ranks.get(name.partition("-")[0], 2))[:MAX_LANGUAGES]:
        yield language, written[language], False
    originals = [name for name in automatic if name.endswith("-orig")]  # the others are translations
    originals = [name for name in (f"{spoken}-orig", *originals, info.get("language")) if name in automatic]
    if originals and not written:
        yield originals[0].removesuffix("-orig"), automatic[originals[0]], originals[0].endswith("-orig")


def _readable(languages: dict[str, list[dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    tracks = ((name, track) for name, own in languages.items() for track in own)
    return {name: track for name, track in tracks if track.get("ext") in texts.FORMATS}
