"""Turns what a user gives (links, lists, files, folders, pasted text) into sources, without the network."""

import codecs
import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote, urlsplit

from handmill.errors import UsageError
from handmill.media import link_lists, links
from handmill.media.links import redact

Kind = Literal["link", "video", "photo", "playlist"]

_VIDEO_SUFFIX = re.compile(
    r"\.(mp4|m4v|mov|mkv|webm|avi|flv|wmv|mpe?g|ts|mts|m2ts|3gp|ogv|mxf|vob|dv|gif|y4m)"
)
_PHOTO_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|webp|bmp|tiff?|avif|hei[cf])")
_DOCUMENT_SUFFIX = re.compile(r"\.(xlsx?|ods|numbers|docx?|odt|rtf|pdf)")
_SAMPLES, _SAMPLE_BYTES = 32, 1 << 15
_HASH_CHARS = 16


@dataclass(frozen=True)
class Source:
    """A video, photo or playlist. `uri` may hold credentials: store and show `public_uri`."""

    id: str
    uri: str = field(repr=False)
    kind: Kind

    @property
    def public_uri(self) -> str:
        return self.uri if self.kind in ("video", "photo") else redact(self.uri)


@dataclass(frozen=True)
class Plan:
    """The sources in the order given, each once, and a sentence for each line or file that gave none."""

    sources: list[Source]
    problems: list[str]


def plan(inputs: Iterable[str], base: Path | None = None) -> Plan:
    """Relative paths start at `base`, by default the working directory; in a list, at the list's folder."""
    folder = (base or Path()).absolute()
    sources: dict[str, Source] = {}
    problems = []
    for text in inputs:
        for found in _from_input(str(text), folder):
            if isinstance(found, Source):
                sources.setdefault(found.id, found)
            else:
                problems.append(found)
    if not sources:
        raise UsageError("\n".join(["the input names no video, photo or link", *problems[:10]]))
    return Plan(list(sources.values()), problems)


def link_source(text: str) -> Source:
    """The source behind a link or bare YouTube id. Raises ValueError, with the cause, for other text."""
    link = links.canonical_link(text)
    if link is None:
        raise ValueError("not a link, a YouTube id or an existing file or folder")
    if link.startswith(links.WATCH):
        return Source(link.removeprefix(links.WATCH), link, "link")
    parts = urlsplit(link)
    name = PurePosixPath(unquote(parts.path)).stem or parts.hostname or ""
    digest = hashlib.sha256(links.identity(link).encode(errors="replace")).hexdigest()
    return Source(_id(name, digest), link, "playlist" if link.startswith(f"{links.YOUTUBE}/") else "link")


def content_digest(path: Path) -> str:
    """SHA-256 of a file up to 1 MiB; of a larger one's size and 32 blocks spread from start to end."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= _SAMPLES * _SAMPLE_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256(b"%d" % size)
        for sample in range(_SAMPLES):
            file.seek(sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def _id(name: str, digest: str) -> str:
    """Longer than a YouTube id, so that the two never meet."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    slug = re.sub(r"[^a-z0-9]+", "-", plain)[:40].strip("-")
    return f"{slug or 'source'}-{digest[:_HASH_CHARS]}"


def _from_input(text: str, folder: Path) -> Iterator[Source | str]:
    entries = list(link_lists.line_entries(text, partial(_recognise, folder)))
    if _existing(text, folder):
        entries = [(1, text)]
    elif len(text.strip().splitlines()) > 1:
        yield from _from_entries(entries, "input", folder, may_name_lists=True)
        return
    for _, entry in entries:
        try:
            yield from _from_entry(entry, folder, may_name_lists=True)
        except (ValueError, OSError) as error:
            raise UsageError(_problem(entry, error)) from None


def _from_entries(
    entries: list[link_lists.Entry], origin: str, folder: Path, may_name_lists: bool
) -> Iterator[Source | str]:
    for number, entry in entries:
        try:
            yield from _from_entry(entry, folder, may_name_lists)
        except (ValueError, OSError) as error:
            yield f"{origin}, line {number}: {_problem(entry, error)}"


def _from_entry(entry: str, folder: Path, may_name_lists: bool) -> Iterator[Source | str]:
    if not entry.strip("/\\"):  # As a path, a slash that marks an empty cell would be the whole disk.
        raise ValueError("the row has no link")
    path = _existing(entry, folder)
    if path is None and entry.startswith("file://"):
        raise ValueError("no such file or folder")
    if path is None:
        yield link_source(entry)
    elif path.is_dir():
        yield from _from_folder(path)
    elif kind := _kind_by_suffix(path) or _kind_by_content(path):
        yield _file_source(path, kind)
    elif may_name_lists:
        entries = link_lists.read_list(path, partial(_recognise, path.parent))
        yield from _from_entries(entries, str(path), path.parent, may_name_lists=False)
    else:
        raise ValueError("a list cannot name another list")


def _from_folder(root: Path) -> Iterator[Source | str]:
    files, problems, seen = [], list[OSError](), set()
    for folder, folders, names in os.walk(root, onerror=problems.append, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:  # A link back up the tree.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [Path(folder, name) for name in names if not name.startswith(".")]
    media = [(path, kind) for path in sorted(files) if (kind := _kind_by_suffix(path))]
    if not media and not problems:
        yield f"{root}: the folder holds no video or photo"
    yield from (_problem(error.filename, error) for error in problems)
    for path, kind in media:
        try:
            yield _file_source(path, kind)
        except (ValueError, OSError) as error:
            yield _problem(str(path), error)


def _file_source(path: Path, kind: Kind) -> Source:
    if not path.is_file():
        raise ValueError("not a regular file")
    if re.search("[\ud800-\udfff]", str(path)):
        raise ValueError("the path is not valid UTF-8: rename the file")
    return Source(_id(path.stem, content_digest(path)), str(path), kind)


def _kind_by_suffix(path: Path) -> Kind | None:
    suffix = path.suffix.lower()
    return (
        "video" if _VIDEO_SUFFIX.fullmatch(suffix) else "photo" if _PHOTO_SUFFIX.fullmatch(suffix) else None
    )


def _kind_by_content(path: Path) -> Kind | None:
    """Text is a link list. Whether anything else is a video is left to ffmpeg."""
    if _DOCUMENT_SUFFIX.fullmatch(path.suffix.lower()):
        raise ValueError("save this document as CSV or plain text")
    if path.suffix.lower() in (".txt", ".csv", ".tsv") or not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(1024)
    return "video" if b"\0" in head and not head.startswith(codecs.BOM_UTF16) else None


def _existing(text: str, folder: Path) -> Path | None:
    if not text.strip() or text.startswith(("http://", "https://")):
        return None
    name = unquote(urlsplit(text).path) if text.startswith("file:///") else text
    for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
        with suppress(OSError, RuntimeError, ValueError):  # Not every text can be a path.
            path = folder / Path(spelling).expanduser()
            if path.exists():
                return path.parent.resolve() / path.name if path.is_file() else path.resolve()
    return None


def _recognise(folder: Path, text: str) -> str | None:
    """The link or path that a text names, if any."""
    with suppress(ValueError):
        path = _existing(text, folder)
        return str(path) if path else links.canonical_link(text)
    return None


def _problem(entry: str, error: Exception) -> str:
    cause = error.strerror if isinstance(error, OSError) else error
    shown = redact(entry)
    return f"{shown if len(shown) <= 200 else shown[:200] + '...'!r}: {cause}" if entry else str(cause)
