"""Turns what a user gives (links, lists, files, folders, pasted text) into sources, without the network."""

import codecs
import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote, urlsplit

from handmill.errors import UsageError
from handmill.media import link_lists, links, photos
from handmill.media.animations import is_animation
from handmill.media.frame_folders import series_in
from handmill.media.link_lists import Entry, Split
from handmill.media.links import redact
from handmill.media.list_columns import Times, read_columns
from handmill.media.own_files import OwnFiles
from handmill.media.spans import Span
from handmill.settings import overridden

Kind = Literal["link", "video", "photo", "playlist"]

_VIDEO_SUFFIX = re.compile(
    r"\.(mp4|m4v|mov|mkv|webm|avi|flv|wmv|mpe?g|ts|mts|m2ts|3gp|ogv|mxf|vob|dv|gif|y4m)"
)
_DOCUMENT_SUFFIX = re.compile(r"\.(xls|ods|numbers|docx?|odt|rtf|pdf)")
_LIST_SUFFIX = re.compile(r"\.(txt|[ct]sv|(nd)?json|jsonl|xls[xm])")
_SAMPLES, _SAMPLE_BYTES = 32, 1 << 15
_HASH_CHARS = 16


@dataclass(frozen=True)
class Source:
    """A video, photo or playlist. `uri` may hold credentials: store and show `public_uri`."""

    id: str
    uri: str = field(repr=False)
    kind: Kind
    name: str = field(default="", compare=False)
    """What may be published: a link without secrets, or a file's path below the input that named it."""
    group: str | None = None
    """From a list's column, as is `split`."""
    split: Split | None = None
    folder_group: str | None = field(default=None, compare=False)
    """A photo's group if it has no other: a hash of the directory that holds it."""
    times: tuple[Times, ...] = ()
    """From the rows of a list with such columns, as are `measures`, such as `focal_px`."""
    measures: Mapping[str, float | None] = field(default_factory=dict, compare=False)
    spans: list[Span] = field(default_factory=list, compare=False)
    """The parts to take, once the options and the source's record have had their say."""
    folder_fps: float | None = None
    """The rate of a video that is a folder of frames. `frame_ids` are those that they have as photos."""
    frame_ids: list[str] = field(default_factory=list, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not self.name:
            is_file = self.kind in ("video", "photo")
            object.__setattr__(self, "name", Path(self.uri).name if is_file else self.public_uri)

    @property
    def public_uri(self) -> str:
        return self.uri if self.kind in ("video", "photo") else redact(self.uri)


@dataclass(frozen=True)
class Plan:
    """The sources in the order given, each once, and a sentence for each line or file that gave none."""

    sources: list[Source]
    problems: list[str]


def plan(inputs: Iterable[str], base: Path | None = None, *, skip_own: bool = True) -> Plan:
    """Relative paths start at `base`, by default the working directory; in a list, at the list's folder.

    `skip_own` leaves out the pictures and videos that handmill wrote.
    """
    folder, reader = (base or Path()).absolute(), _InputReader(OwnFiles() if skip_own else None)
    sources: dict[str, Source] = {}
    problems = []
    for text in inputs:
        for found in reader.of_input(str(text), folder):
            if isinstance(found, Source):
                sources[found.id] = _merged(sources.get(found.id, found), found)
            else:
                problems.append(found)
    if not sources:
        raise UsageError("\n".join(["the input names no video, photo or link", *problems[:10]]))
    return Plan(_with_group_splits(list(sources.values())), problems)


def link_source(text: str) -> Source:
    """The source behind a link or bare YouTube id. Raises ValueError, with the cause, for other text."""
    link = links.canonical_link(text)
    if link is None:
        raise ValueError("not a link, a YouTube id or an existing file or folder")
    if link.startswith(links.WATCH):
        return Source(link.removeprefix(links.WATCH), link, "link")
    parts = urlsplit(link)
    name = PurePosixPath(unquote(links.without_secrets(parts.path))).stem or parts.hostname or ""
    digest = hashlib.sha256(links.identity(link).encode(errors="replace")).hexdigest()
    return Source(
        source_id(name, digest), link, "playlist" if link.startswith(f"{links.YOUTUBE}/") else "link"
    )


def content_digest(path: Path) -> str:
    """SHA-256 of a file up to 1 MiB; of a larger one's size and 32 blocks spread from start to end."""
    if path.is_dir():
        frames = _numbered(path)
        spread = frames[:: len(frames) // _SAMPLES + 1]
        return _digest_of([str(len(frames)), *map(content_digest, spread)])
    size = path.stat().st_size
    if size <= _SAMPLES * _SAMPLE_BYTES:
        return whole_digest(path)
    digest = hashlib.sha256(b"%d" % size)
    with path.open("rb") as file:
        for sample in range(_SAMPLES):
            file.seek(sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def whole_digest(path: Path) -> str:
    """SHA-256 of every byte, which also notices an edit that keeps the size and falls between the blocks."""
    if path.is_dir():
        return _digest_of(map(whole_digest, _numbered(path)))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def modified_ns(path: Path) -> int:
    return max(each.stat().st_mtime_ns for each in [path, *(_numbered(path) if path.is_dir() else ())])


def _numbered(folder: Path) -> list[Path]:
    """What counts of a folder of frames."""
    return [folder / name for files in series_in(folder).values() for _, name in files]


def _digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(texts).encode()).hexdigest()


def source_id(name: str, digest: str) -> str:
    """Longer than a YouTube id, so that the two never meet."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    slug = re.sub(r"[^a-z0-9]+", "-", plain)[:40].strip("-")
    return f"{slug or 'source'}-{digest[:_HASH_CHARS]}"


def _merged(first: Source, again: Source) -> Source:
    """A source that is named twice keeps its first place, and has what either mention says of it."""
    first = replace(first, times=first.times + again.times) if first is not again else first
    if first.kind in ("video", "photo") and first.uri != again.uri:  # A copy, which may belong elsewhere.
        return first
    said: list[tuple[str, object, object]] = [
        ("in two groups", first.group, again.group),
        ("in two splits", first.split, again.split),
    ]
    said += [(f"with two {name}", first.measures.get(name), value) for name, value in again.measures.items()]
    for what, one, other in said:
        if one and other and one != other:
            raise UsageError(f"{first.name} is listed {what}, {one!r} and {other!r}")
    return replace(
        first,
        group=first.group or again.group,
        split=first.split or again.split,
        measures=overridden(first.measures, again.measures),
    )


def _with_group_splits(sources: list[Source]) -> list[Source]:
    splits: dict[str | None, Split] = {}
    for source in sources:
        if source.group and source.split and splits.setdefault(source.group, source.split) != source.split:
            raise UsageError(
                f"the group {source.group!r} is listed in two splits, {splits[source.group]} and "
                f"{source.split} ({source.name}): give it one, or delete the column of groups"
            )
    return [replace(each, split=splits[each.group]) if each.group in splits else each for each in sources]


@dataclass(frozen=True)
class _InputReader:
    """Each method yields sources, and a sentence for whatever gave none."""

    own: OwnFiles | None

    def of_input(self, text: str, folder: Path) -> Iterator[Source | str]:
        entries = list(link_lists.line_entries(text, partial(_recognise, folder)))
        if _existing(text, folder):
            entries = [Entry("", text)]
        elif len(text.strip().splitlines()) > 1:
            yield from self._of_entries(entries, "input", folder, may_name_lists=True)
            return
        for entry in entries:
            try:
                yield from self._of_text(entry.text, folder, may_name_lists=True)
            except (ValueError, OSError) as error:
                raise UsageError(_problem(entry.text, error)) from None

    def _of_entries(
        self, entries: list[Entry], origin: str, folder: Path, may_name_lists: bool
    ) -> Iterator[Source | str]:
        for place, text, group, split, cells in entries:
            try:
                if "\ufffd" in f"{text}{group}":
                    raise ValueError("the list is not UTF-8 (Windows-1252, perhaps): save it as UTF-8")
                times, measures = read_columns(cells)
                for found in self._of_text(text, folder, may_name_lists):
                    if isinstance(found, Source) and (group or split or cells):
                        found = replace(found, group=group, split=split, times=times, measures=measures)
                    yield found
            except (ValueError, OSError) as error:
                yield f"{origin}, {place}: {_problem(text, error)}"

    def _of_text(self, text: str, folder: Path, may_name_lists: bool) -> Iterator[Source | str]:
        if not text.strip("/\\"):  # As a path, a slash that marks an empty cell would be the whole disk.
            raise ValueError("the row has no link")
        path = _existing(text, folder)
        if path is None and text.startswith("file://"):
            raise ValueError("no such file or folder")
        if path is None:
            yield link_source(text)
        elif path.is_dir():
            yield from self._of_folder(path)
        elif kind := _kind_by_suffix(path) or _kind_by_content(path):
            if self.own and self.own.is_drawing(path.resolve()):
                yield f"{path}: handmill drew on it, so it is no footage"
            else:
                yield _file_source(path, kind, path.name)
        elif may_name_lists:
            entries = link_lists.read_list(path, partial(_recognise, path.parent))
            if not entries:
                yield f"{path}: the list is empty"
            yield from self._of_entries(entries, str(path), path.parent, may_name_lists=False)
        else:
            raise ValueError("a list cannot name another list")

    def _of_folder(self, root: Path) -> Iterator[Source | str]:
        problems: list[OSError] = []
        media = [(path, kind) for path in self._files(root, problems) if (kind := _kind_by_suffix(path))]
        media = sorted(each for each in media if not self._is_own(Path(os.path.realpath(each[0])), root))
        if not media and not problems:
            yield f"{root}: the folder holds no video or photo, other than any that handmill wrote"
        yield from (_problem(error.filename, error) for error in problems)
        for path, kind in media:
            try:
                yield _file_source(path, kind, path.relative_to(root).as_posix())
            except (ValueError, OSError) as error:
                yield _problem(str(path), error)

    def _files(self, root: Path, problems: list[OSError]) -> Iterator[Path]:
        seen = set()
        for folder, folders, names in os.walk(root, onerror=problems.append, followlinks=True):
            real = Path(folder).resolve()
            if real in seen or (self.own and self.own.is_output(real, root)):  # A link may lead back up.
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (Path(folder, name) for name in names if not name.startswith("."))

    def _is_own(self, file: Path, root: Path) -> bool:
        return self.own is not None and (self.own.is_output(file, root) or self.own.is_drawing(file))


def _file_source(path: Path, kind: Kind, name: str) -> Source:
    if not path.is_file():
        raise ValueError("not a regular file")
    if re.search("[\ud800-\udfff]", str(path)):
        raise ValueError("the path is not valid UTF-8: rename the file")
    identity = source_id(path.stem, content_digest(path))
    if kind == "video" or is_animation(path):
        return Source(identity, str(path), "video", name)
    directory = hashlib.sha256(bytes(path.parent.resolve())).hexdigest()[:_HASH_CHARS]
    return Source(identity, str(path), "photo", name, folder_group=f"folder-{directory}")


def _kind_by_suffix(path: Path) -> Kind | None:
    suffix = path.suffix.lower()
    return (
        "video" if _VIDEO_SUFFIX.fullmatch(suffix) else "photo" if photos.SUFFIX.fullmatch(suffix) else None
    )


def _kind_by_content(path: Path) -> Kind | None:
    """Text is a link list. Whether anything else is a video is left to ffmpeg."""
    if _DOCUMENT_SUFFIX.fullmatch(path.suffix.lower()):
        raise ValueError("save this document as .xlsx, CSV or plain text")
    if _LIST_SUFFIX.fullmatch(path.suffix.lower()) or not path.is_file():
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
