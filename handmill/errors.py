"""The failures that users are told about in a sentence, without a traceback."""

import shlex
from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class UsageError(ValueError):
    """The call or its input is unusable. The command line exits with status 2."""


class SourceError(Exception):
    """One source cannot be processed. Its cause is recorded and the run goes on.

    `cause` is a key such as `private` or `drm`, the same for every link that fails that way, or empty.
    """

    def __init__(self, message: str = "", cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class PermanentError(SourceError):
    """Trying again will not help: the video is private, removed, blocked, too long or unreadable."""


class RefusedError(PermanentError):
    """Trying again now will not help, but the fault may be the site's or an old yt-dlp's."""


class NotYetError(SourceError):
    """The video is live or announced, or the playlist empty. Only a later run tries again."""


class RateLimitError(SourceError):
    """The site wants fewer requests. `retry_after_s` is the wait that it asked for, if it did."""

    retry_after_s: float | None = None


class BotCheckError(SourceError):
    """The site wants proof of a person, so further links to it would fail too."""


class DamageError(UsageError):
    """A dataset's file is not as its ledger has it."""

    def __init__(self, dataset: str, name: str = "", fault: str = "") -> None:
        remedy = f"run: handmill verify --repair {shlex.quote(dataset)}"
        super().__init__(
            f"{dataset}/{name} {fault}; {remedy}" if name else dataset
        )  # unpickling gives it whole


def without_history(error: E) -> E:
    """Fit to leave a worker. Dask would pickle the errors behind it, with their sockets and credentials."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
