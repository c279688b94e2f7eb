"""Downloads, one after another, at a pace that the site accepts."""

import time
from pathlib import Path

from handmill.collection.backoff import Refusals, pace_of, retry_delay_s, site_of
from handmill.collection.downloads import download_options
from handmill.errors import PermanentError, SourceError
from handmill.media.download import Playlist, download
from handmill.media.sources import Source
from handmill.settings import Settings
from handmill.sharing.options import Fetching


class Downloader:
    def __init__(self, options: Fetching) -> None:
        self._pace_s = options.pace_s
        settings = Settings.load(cookies=options.cookies, proxy=options.proxy, max_hours=24)
        self._options = download_options(settings)
        self._next_turn: dict[str | None, float] = {}
        self._refusals = Refusals()

    def download(self, source: Source, folder: Path) -> Path:
        if refusal := self._refusals.of(source):
            raise refusal.with_traceback(None)
        try:
            path = self._with_retries(source, folder)
        except SourceError as error:
            self._refusals.note(source, error)
            raise
        self._refusals.note(source, None)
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
                if (delay_s := retry_delay_s(source, error, attempt, pace_s)) is None:
                    raise
            time.sleep(delay_s)
            attempt += 1
