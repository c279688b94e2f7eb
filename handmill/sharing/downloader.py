"""Downloads, one after another, at a pace that the site accepts."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from handmill.collection.backoff import Refusals, pace_of, site_of, with_retries
from handmill.collection.downloads import download_options
from handmill.errors import PermanentError, SourceError
from handmill.media.download import Playlist, download
from handmill.media.sources import Source
from handmill.settings import Settings
from handmill.sharing.options import Fetching
from handmill.storage.ledger import SourceRecord


@dataclass
class _OwnPace:
    pace_s: float
    next_turn: float = 0

    def wait_for_turn(self) -> None:
        time.sleep(max(self.next_turn - time.monotonic(), 0))
        self.next_turn = time.monotonic() + self.pace_s

    def back_off(self, delay_s: float, is_rate_limit: bool) -> None:
        time.sleep(delay_s)


class Downloader:
    """`earlier` are the records of earlier runs."""

    def __init__(self, options: Fetching, earlier: Iterable[SourceRecord] = ()) -> None:
        self._pace_s = options.pace_s
        settings = Settings.load(cookies=options.cookies, proxy=options.proxy, max_hours=24)
        self._options = download_options(settings)
        self._paces: dict[str | None, _OwnPace] = {}
        self._refusals = Refusals(earlier)

    def download(self, source: Source, folder: Path) -> Path:
        if refusal := self._refusals.of(source):
            raise refusal.with_traceback(None)
        pace = self._paces.setdefault(site_of(source), _OwnPace(pace_of(source, self._pace_s)))
        try:
            video = with_retries(source, partial(download, source, folder, self._options), pace)
        except Playlist:
            raise PermanentError("the link now leads to several videos") from None
        except SourceError as error:
            self._refusals.note(source, error)
            raise
        self._refusals.note(source, None)
        return video.path
