"""Downloads, one after another, at a pace that the site accepts."""

import logging
import time
from collections import Counter
from pathlib import Path

from handmill.collection.downloads import download_options, pace_of, site_of
from handmill.errors import BotCheckError, PermanentError, RateLimitError, SourceError
from handmill.media.download import Playlist, download
from handmill.media.sources import Source
from handmill.settings import Settings
from handmill.sharing.options import Fetching

_RETRIES = 3
_MOST_RATE_LIMITED = 2

log = logging.getLogger(__name__)


class Downloader:
    """After a bot check, or a rate limit that outlasts the retries twice, it leaves that site alone."""

    def __init__(self, options: Fetching) -> None:
        self._pace_s = options.pace_s
        settings = Settings.load(cookies=options.cookies, proxy=options.proxy, max_hours=24)
        self._options = download_options(settings)
        self._next_turn: dict[str | None, float] = {}
        self._refusals: dict[str | None, SourceError] = {}
        self._rate_limited = Counter[str | None]()

    def download(self, source: Source, folder: Path) -> Path:
        site = site_of(source)
        if site in self._refusals:
            raise self._refusals[site].with_traceback(None)
        try:
            path = self._with_retries(source, folder)
        except (BotCheckError, RateLimitError) as error:
            self._rate_limited[site] += 1
            if isinstance(error, BotCheckError) or self._rate_limited[site] == _MOST_RATE_LIMITED:
                self._refusals[site] = error
            raise
        self._rate_limited[site] = 0
        return path

    def _with_retries(self, source: Source, folder: Path) -> Path:
        site, pace_s, attempt = site_of(source), pace_of(source, self._pace_s), 0
        while True:
            time.sleep(max(self._next_turn.get(site, 0) - time.monotonic(), 0))
            self._next_turn[site] = time.monotonic() + pace_s
            try:
                return download(source, folder, self._options).path
            except Playlist:
                raise PermanentError("the link now leads to several videos") from None
            except SourceError as error:
                if attempt == _RETRIES or isinstance(error, PermanentError | BotCheckError):
                    raise
                delay_s = max(5 * pace_s if isinstance(error, RateLimitError) else 0, 1) * 2**attempt
                log.warning("%s: %s. Trying again in %.0f s.", source.public_uri, error, delay_s)
            time.sleep(delay_s)
            attempt += 1
