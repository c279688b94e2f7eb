"""Getting a source's frames back: from a local copy if one passes the check, else from its link."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from handmill.collection.downloads import discard_download, downloads_of
from handmill.errors import PermanentError, SourceError, UsageError
from handmill.media.sources import content_digest, link_source, plan
from handmill.sharing.downloader import Downloader
from handmill.sharing.footage import Footage
from handmill.sharing.matching import Match, match
from handmill.sharing.options import Fetching
from handmill.sharing.shards import Samples
from handmill.storage.folder import Folder
from handmill.storage.ledger import Ledger, SourceRecord

_SAME_LENGTH_S = 1.5
_FRAMES_SHOWN = 20


@dataclass(frozen=True)
class Report:
    """What became of one source: why its frames could not be had, or which of them no longer exist.

    An export says in `outcome` what it did about the error.
    """

    source: SourceRecord
    error: SourceError | None = None
    lost: list[int] = field(default_factory=list)
    outcome: str = ""

    def lines(self) -> list[str]:
        """What the user is told of the outcome and of lost frames."""
        lines = [f"{self.outcome}, as {self.error}"] if self.outcome else []
        if lost := self.lost:
            shown = ", ".join(map(str, lost[:_FRAMES_SHOWN])) + (", ..." if lost[_FRAMES_SHOWN:] else "")
            lines.append(f"left out {len(lost):,} labelled frames that no longer exist: {shown}")
        return [f"{self.source.id}: {line}" for line in lines]


class FootageLocator:
    """`copies` are the files and folders that the user names. Downloads wait beside `out` while in use."""

    def __init__(
        self, sources: Iterable[SourceRecord], copies: Sequence[str], options: Fetching, out: Folder
    ) -> None:
        self._out, self._downloader = out, Downloader(options, Ledger(out)) if options.download else None
        self._by_mark: dict[str, list[Path]] = defaultdict(list)
        self._unclaimed: list[Path] = []
        wanted = list(sources)
        self._is_only_source = len(wanted) == 1
        claims = {mark for source in wanted for mark in _marks(source)}
        files = _files(copies)
        if any(source.folder_fps for source in wanted):
            files = [
                *dict.fromkeys((path.parent, "frames") for path, kind in files if kind == "photo"),
                *files,
            ]
        for path, kind in files:
            marks = [content_digest(path), path.stem, path.stem.rpartition("[")[2].removesuffix("]")]
            for mark in marks:  # the last is the id in yt-dlp's own file names
                self._by_mark[mark].append(path)
            if claims.isdisjoint(marks) and (kind == "video" or self._is_only_source):
                self._unclaimed.append(path)

    @contextmanager
    def find(self, samples: Samples, first: Sequence[Path] = ()) -> Iterator[Match | SourceError]:
        """The source's labelled frames in the first copy that has them, or the reason why none has."""
        found: Match | SourceError
        try:
            found = self._first_match(samples, first)
        except SourceError as error:
            found = error.with_traceback(None)  # reports outlive the frames that it would hold on to
        yield found
        discard_download(self._out, samples.source.id)

    def _first_match(self, samples: Samples, first: Sequence[Path]) -> Match:
        source, refusal = samples.source, None
        if source.kind not in ("link", "video", "photo"):
            raise PermanentError("it is neither a video nor a photo")
        for path in self._candidates(source, first):
            try:
                return match(samples, Footage.open(path, source.kind == "photo", source.folder_fps))
            except SourceError as error:
                refusal = refusal or PermanentError(f"{path.name} is refused: {error}")
        if source.kind != "link" or self._downloader is None:
            raise refusal or SourceError("there is no copy of it here; name one with --videos")
        try:
            link = link_source(source.uri)
        except ValueError as error:
            raise PermanentError(str(error)) from None
        footage = Footage.open(self._downloader.download(link, downloads_of(self._out) / source.id), False)
        try:
            return match(samples, footage)
        except PermanentError as error:
            raise PermanentError(f"the download is refused: {error}") from None

    def _candidates(self, source: SourceRecord, first: Sequence[Path]) -> Iterator[Path]:
        """Files with its bytes or name, and then those that no source claims and that last as long."""
        yield from dict.fromkeys([*first, *(path for mark in _marks(source) for path in self._by_mark[mark])])
        if self._is_only_source:
            yield from self._unclaimed
        elif source.kind != "photo":
            yield from (
                path for path, s in self._lengths.items() if abs(s - source.duration_s) < _SAME_LENGTH_S
            )

    @cached_property
    def _lengths(self) -> dict[Path, float]:
        lengths = {}
        for path in self._unclaimed:
            with suppress(SourceError):
                lengths[path] = Footage.open(path, False).duration_s
        return lengths


def _marks(source: SourceRecord) -> list[str]:
    """What the bytes or the name of a copy may have in common with the source, the surest first."""
    return [mark for mark in (source.digest, source.id, PurePosixPath(source.uri).stem, source.title) if mark]


def _files(copies: Sequence[str]) -> list[tuple[Path, str]]:
    if missing := [text for text in copies if not Path(text).expanduser().exists()]:
        raise UsageError(f"there is no file or folder {missing[0]!r}")
    sources = plan(copies, skip_own=False).sources if copies else []
    return [(Path(source.uri), source.kind) for source in sources if source.kind in ("video", "photo")]
