"""How gently to download: the pace, the waits before retries, and when to leave a site alone."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from handmill.errors import (
    BotCheckError,
    NotYetError,
    PermanentError,
    RateLimitError,
    RefusedError,
    SourceError,
)
from handmill.media.download import is_youtube
from handmill.media.sources import Source
from handmill.storage.ledger import SourceRecord

YOUTUBE_PACE_S = 12.0  # YouTube allows a guest about 300 videos an hour
RETRIES = 3
_LONGEST_WAIT_S = 900
# A site is left alone once this many of its links in a row have failed in one way.
_REFUSAL_AFTER: dict[type, int] = {BotCheckError: 1, RateLimitError: 3, RefusedError: 5, SourceError: 10}
_SUSPECT_AFTER = 5  # links in a row with one cause that looks like their own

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
            delay_s = max(delay_s, getattr(error, "retry_after_s", None) or 0)
            if delay_s > _LONGEST_WAIT_S + 20 * pace.pace_s:
                raise
            log.warning("%s: %s. Trying again in %.0f s.", source.public_uri, error, delay_s)
        pace.back_off(delay_s, is_rate_limit)
    pace.wait_for_turn()
    return attempt()


class Refusals:
    """The sites that have shown a bot check, or have failed several links in a row in one way.

    A link that failed in an earlier run may be at fault itself, so it says nothing about its site.
    """

    def __init__(self, earlier: Iterable[SourceRecord]) -> None:
        self._failed_before = {record.id for record in earlier if record.state == "failed"}
        self._errors: dict[str | None, SourceError] = {}
        self._working: set[str | None] = set()
        self._streaks: dict[str | None, dict[tuple[type, str], list[Source]]] = defaultdict(dict)
        self._suspects: set[str] = set()

    def of(self, source: Source) -> SourceError | None:
        return self._errors.get(site_of(source))

    def note(self, source: Source, error: SourceError | None) -> bool:
        """Take note of how a download ended. Returns whether that was a refusal."""
        if (site := site_of(source)) is None:
            return False
        kind, streaks = type(error), self._streaks[site]
        if error is None:
            self._working.add(site)
        if kind not in _REFUSAL_AFTER and site not in self._errors:  # the site answers about each video
            self._streaks[site] = streaks = {
                k: v for k, v in streaks.items() if error and k == (kind, error.cause)
            }
        if error is None or (kind is not BotCheckError and source.id in self._failed_before):
            return False
        streak = streaks.setdefault((kind, error.cause if isinstance(error, PermanentError) else ""), [])
        streak.append(source)
        if len(streak) >= _SUSPECT_AFTER:
            self._suspects.update(each.id for each in streak[-_SUSPECT_AFTER:])
        if len(streak) < _REFUSAL_AFTER.get(kind, math.inf):
            return False
        if site not in self._errors:
            log.warning("Leaving %s alone for now: %s", site, error)
            self._errors[site] = error
        return True

    def is_permanent(self, source: Source, error: SourceError) -> bool:
        """Not if the fault may be the site's: one of a streak, or a refusal where no link worked."""
        if isinstance(error, RefusedError) and site_of(source) not in self._working:
            return False
        return isinstance(error, PermanentError) and source.id not in self._suspects

    def lift(self) -> list[Source]:
        """Give the sites another try. Returns the links whose failures led to their refusals."""
        streaks = [streak for site in self._errors for streak in self._streaks[site].items()]
        # Links that fail in the same way again must not keep the rest from their turn for ever.
        self._failed_before.update(
            each.id for (kind, _), own in streaks if kind is not RateLimitError for each in own
        )
        self._errors.clear()
        self._streaks.clear()
        return [source for _, own in streaks for source in own]
