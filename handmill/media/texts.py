"""A video's subtitles and chapters. One that cannot be read costs a warning, and never the video."""

import hashlib
import io
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from handmill.errors import SourceError
from handmill.media import process

logger = logging.getLogger(__name__)

MAX_BYTES = 20_000_000
FORMATS = ("vtt", "srt")

_SUBTITLE_FILE = re.compile(
    r"(.+?)(?:\.([a-z]{2,3}(?:[-_]\w+)*))?(?:\.(?:sdh|cc))?\.(?:srt|vtt)", re.IGNORECASE
)
# SubRip has no escapes, so anything else in angle brackets is text.
_SUBRIP_MARKUP = re.compile(r"</?(?:[bius]|font(?: [^<>]*)?)>|\{\\[^{}]*\}", re.IGNORECASE)
_CHAPTER = re.compile(r"^\[CHAPTER\]\nTIMEBASE=(\S+)\nSTART=(\S+)\nEND=(\S+)\n((?:[^\[].*\n)*)", re.MULTILINE)


class Text(NamedTuple):
    kind: Literal["subtitle", "chapter"]
    language: str | None
    start_s: float
    end_s: float
    text: str


def read_subtitles(path: Path, language: str | None, rolls: bool = False) -> list[Text]:
    """Of a WebVTT or SubRip file. Automatic captions `roll`: each starts with the line of the one before."""
    try:
        cues = list(_cues(path))
    except Exception as error:  # the parser's have no common base
        logger.warning("The subtitles in %s are left out: %s", path.name, error)
        return []
    if rolls:
        cues = [
            (start_s, end_s, text.rpartition("\n")[2])
            for start_s, end_s, text in cues
            if end_s - start_s > 0.05
        ]
    return [
        Text("subtitle", language, start_s, end_s, text.strip())
        for start_s, end_s, text in cues
        if text.strip()
    ]


def subtitles_beside(video: Path) -> list[Text]:
    return [text for path, language in _files_beside(video) for text in read_subtitles(path, language)]


def subtitles_key(video: Path) -> str | None:
    """Changes when the subtitle files beside the video do. None if there are none."""
    with suppress(OSError):
        if states := [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path, _ in _files_beside(video)
        ]:
            return hashlib.sha256(repr(states).encode()).hexdigest()[:16]
    return None


def chapters_in(video: Path) -> list[Text]:
    try:
        graph = process.open_video(video, 0).output("pipe:", f="ffmetadata", c="copy", vframes=0)
        with process.scratch() as folder, process.run(graph, folder) as running:
            metadata = b"".join(running.lines()).decode(errors="replace").replace("\\\n", " ")
    except SourceError as error:
        logger.warning("The chapters of %s are left out: %s", video.name, error)
        return []
    return [
        Text(
            "chapter",
            None,
            float(Fraction(tick_s) * int(start)),
            float(Fraction(tick_s) * int(end)),
            re.sub(r"\\(.)", r"\1", title[1]),
        )
        for tick_s, start, end, tags in _CHAPTER.findall(metadata)
        if (title := re.search("^title=(.+)", tags, re.MULTILINE | re.IGNORECASE))
    ]


def _cues(path: Path) -> Iterator[tuple[float, float, str]]:
    import webvtt

    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_BYTES // 10**6} MB")
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data)).lstrip()
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 (Windows-1252, perhaps): save it as UTF-8") from None
    is_vtt = text.startswith("WEBVTT")
    cues = webvtt.from_buffer(io.StringIO(text, newline=None), format="vtt" if is_vtt else "srt").captions
    if (unread := len(re.findall(r"\d *--> *\d", text)) - len(cues)) > 0:
        logger.warning("%d of the subtitles in %s are empty or cannot be read", unread, path.name)
    for cue in cues:
        words = cue.text if is_vtt else _SUBRIP_MARKUP.sub("", cue.text)
        yield cue.start_time.in_milliseconds() / 1000, cue.end_time.in_milliseconds() / 1000, words


def _files_beside(video: Path) -> list[tuple[Path, str | None]]:
    """Such as talk.srt, talk.mp4.srt and talk.pt-BR.vtt for talk.mp4, each with its language."""
    with suppress(OSError):
        files = _subtitle_files(video.parent, video.parent.stat().st_mtime_ns)
        stem = video.name if video.is_dir() else video.stem
        return list(
            {path: language for name in (stem, video.name) for path, language in files.get(name, ())}.items()
        )
    return []


@lru_cache(maxsize=16)
def _subtitle_files(folder: Path, modified_ns: int) -> dict[str, list[tuple[Path, str | None]]]:
    """By the video's name. A folder is listed once, however many videos it has."""
    files: dict[str, list[tuple[Path, str | None]]] = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if found := _SUBTITLE_FILE.fullmatch(path.name):
            files[found[1]].append((path, found[2]))
            files[path.stem].append((path, None))
    return files
