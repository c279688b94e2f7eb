"""How gently to download: the pace, the waits before retries, and when to leave a site alone."""

import logging
from collections import Counter
from urllib.parse import urlsplit

from handmill.errors import BotCheckError, PermanentError, RateLimitError, SourceError
from handmill.media.download import is_youtube
from handmill.media.sources import Source

YOUTUBE_PACE_S = 12.0  # YouTube allows a guest about 300 videos an hour
RETRIES = 3
_MOST_RATE_LIMITED = 3

log = logging.getLogger(__name__)


def site_of(source: Source) -> str | None:
    return urlsplit(source.uri).hostname if source.kind in ("link", "playlist") else None


def pace_of(source: Source, pace_s: float | None) -> float:
    """Seconds between downloads from the source's site: the user's choice, or else the site's default."""
    default_s = YOUTUBE_PACE_S if is_youtube(source) else 0
    return default_s if pace_s is None else pace_s


def retry_delay_s(source: Source, error: SourceError, attempt: int, pace_s: float) -> float | None:
    """How long to wait after a failed attempt, counted from 0, or None to give up."""
    if attempt == RETRIES or isinstance(error, PermanentError | BotCheckError):
        return None
    delay_s = max(5 * pace_s if isinstance(error, RateLimitError) else 0, 1) * 2.0**attempt
    log.warning("%s: %s. Trying again in %.0f s.", source.public_uri, error, delay_s)
    return delay_s


class Refusals:
    """The sites that have shown a bot check, or rate-limited three links in a row through all retries."""

    def __init__(self) -> None:
        self._errors: dict[str | None, SourceError] = {}
        self._rate_limited = Counter[str | None]()

    def of(self, source: Source) -> SourceError | None:
        return self._errors.get(site_of(source))

    def note(self, source: Source, error: SourceError | None) -> bool:
        """Take note of how a download ended. Returns whether that was a refusal."""
        site = site_of(source)
        self._rate_limited[site] = self._rate_limited[site] + 1 if isinstance(error, RateLimitError) else 0
        if not error or not (
            isinstance(error, BotCheckError) or self._rate_limited[site] >= _MOST_RATE_LIMITED
        ):
            return False
        if site not in self._errors:
            log.warning("Leaving %s alone for now: %s", site, error)
            self._errors[site] = error
        return True
