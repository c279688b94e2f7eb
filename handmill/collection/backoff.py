"""How gently to download: the pace, the waits before retries, and when to leave a site alone."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from handmill.errors import BotCheckError, NotYetError, PermanentError, RateLimitError, SourceError
from handmill.media.download import is_youtube
from handmill.media.sources import Source
from handmill.storage.ledger import SourceRecord

YOUTUBE_PACE_S = 12.0  # YouTube allows a guest about 300 videos an hour
RETRIES = 3
_REFUSAL_AFTER: dict[type, int] = {BotCheckError: 1, RateLimitError: 3, SourceError: 10}  # links in a row

T = TypeVar("T")

log = logging.getLogger(__name__)


def site_of(source: Source) -> str | None:
    return urlsplit(source.uri).hostname if source.kind in ("link", "playlist") else None


def pace_of(source: Source, pace_s: float | None) -> float:
    """Seconds between downloads from the source's site: the user's choice, or else the site's default."""
    default_s = YOUTUBE_PACE_S if is_youtube(source) else 0
    return default_s if pace_s is None else pace_s


class Pace(Protocol):
    """How the downloads from one site wait for each other."""

    @property
    def pace_s(self) -> float: ...

    def wait_for_turn(self) -> None: ...

    def back_off(self, delay_s: float, is_rate_limit: bool) -> None: ...


def with_retries(source: Source, attempt: Callable[[], T], pace: Pace) -> T:
    """The attempt's result, after waiting out the failures that soon pass."""
    for number in range(RETRIES):
        pace.wait_for_turn()
        try:
            return attempt()
        except (PermanentError, BotCheckError, NotYetError):
            raise
        except SourceError as error:
            is_rate_limit = isinstance(error, RateLimitError)
            delay_s = max(5 * pace.pace_s if is_rate_limit else 0, 1) * 2.0**number
            log.warning("%s: %s. Trying again in %.0f s.", source.public_uri, error, delay_s)
        pace.back_off(delay_s, is_rate_limit)
    pace.wait_for_turn()
    return attempt()


class Refusals:
    """The sites that have shown a bot check, or have failed several links in a row through all retries.

    A link that failed in an earlier run may be at fault itself, so it says nothing about its site.
    """

    def __init__(self, earlier: Iterable[SourceRecord]) -> None:
        self._failed_before = {record.id for record in earlier if record.state == "failed"}
        self._errors: dict[str | None, SourceError] = {}
        self._streaks: dict[str, dict[type, list[Source]]] = defaultdict(lambda: defaultdict(list))

    def of(self, source: Source) -> SourceError | None:
        return self._errors.get(site_of(source))

    def note(self, source: Source, error: SourceError | None) -> bool:
        """Take note of how a download ended. Returns whether that was a refusal."""
        if (site := site_of(source)) is None:
            return False
        streaks, kind = self._streaks[site], type(error)
        if error is None or kind not in _REFUSAL_AFTER:
            if site not in self._errors:
                streaks.clear()
            return False
        if kind is not BotCheckError and source.id in self._failed_before:
            return False
        streaks[kind].append(source)
        if len(streaks[kind]) < _REFUSAL_AFTER[kind]:
            return False
        if site not in self._errors:
            log.warning("Leaving %s alone for now: %s", site, error)
            self._errors[site] = error
        return True

    def lift(self) -> list[Source]:
        """Give the sites another try. Returns the links whose failures led to their refusals."""
        tried = [each for site in self._errors for own in self._streaks[site or ""].values() for each in own]
        self._errors.clear()
        self._streaks.clear()
        return tried
