"""An open dataset under review. Work is saved at once; a thread then brings the shards in line."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from handmill.errors import UsageError
from handmill.storage.claim import BusyError, reviews_lock
from handmill.storage.dataset import Dataset
from handmill.storage.layout import CONTACT_SHEET, LEDGER, REVIEWS
from handmill.storage.reviews import Review, read_review, read_reviews, write_review
from handmill.web.index import Index
from handmill.web.search import Search

# Shards are rewritten when the reviewer pauses for this long. Others' changes are looked for as often.
PAUSE_S = 2.0
# The folders to watch. A batch's outcomes move into place after its entry is saved.
_HANDS, _REVIEWS = (LEDGER, "outcomes"), (REVIEWS,)
log = logging.getLogger(__name__)


class Library:
    """`problem` says why the shards lag, if they cannot be written. `edition` counts others' changes."""

    def __init__(self, location: str | Path) -> None:
        dataset = Dataset.open(location)
        self._folder = dataset.folder
        self._seen = {names: self._listing(names) for names in (_HANDS, _REVIEWS)}
        self.search = Search(Index(dataset))
        self.is_settled = not self.index.unsettled()
        self.problem: str | None = None
        self.edition = 0
        self._changed_at = 0.0
        self._lock = threading.RLock()

    @property
    def index(self) -> Index:
        return self.search.index

    def revise(
        self, index: Index, source_ids: Collection[str], change: Callable[[str, Review], Review]
    ) -> None:
        """Save the sources' reviews as `change` makes them. It gets them afresh from their files.

        `index` showed the hands that the work is on. It is refused if a run has replaced them since.
        """
        with self._lock, reviews_lock(self._folder):
            if self._listing(_HANDS) != self._seen[_HANDS]:
                self._reload()
            then, now = index.dataset.ledger, self.index.dataset.ledger
            if any(
                not now.get(each) or now.batch_of(each).number != then.batch_of(each).number
                for each in source_ids
            ):
                raise UsageError("not saved: a run has just replaced these hands; reload the page")
            self.is_settled, self._changed_at = False, time.monotonic()
            saved = {}
            try:
                for source_id in source_ids:
                    review = change(source_id, read_review(self._folder, source_id))
                    write_review(self._folder, source_id, review)
                    saved[source_id] = review
            finally:
                self.index.note(saved)

    @contextmanager
    def kept_current(self) -> Iterator["Library"]:
        """Settle in the background during the block, and once more after it."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(PAUSE_S / 4 if self._folder.is_local else PAUSE_S):
                if time.monotonic() - self._changed_at > PAUSE_S:
                    self.catch_up()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield self
        finally:
            stop.set()
            watcher.join()
            if not self.is_settled:
                self.catch_up()
            if self.problem and not self.is_settled:
                log.warning("Your review is saved, and the next view or collect applies it. %s", self.problem)

    def catch_up(self) -> None:
        """Follow what others have written, and rewrite the shards that lag the reviews."""
        try:
            self._reload()
            if not self.is_settled:
                self._settle()
                self._reload()
            self.problem = None
        except BusyError:
            self.problem = "The shards wait for another run to end."
        except (UsageError, OSError, pa.ArrowInvalid) as error:
            self.problem = f"The shards cannot be updated: {error}"
        if self.problem:
            self._changed_at = time.monotonic()

    def _settle(self) -> None:
        # These are slow to import, and only reviewing needs them.
        from handmill.collection.contact_sheet import write_contact_sheet
        from handmill.collection.curate import settle
        from handmill.sharing.card import CARD, write_card

        with Dataset.edit(self._folder.uri) as dataset:
            settle(dataset)
            for name, renew in ((CARD, write_card), (CONTACT_SHEET, write_contact_sheet)):
                if self._folder.exists(name):
                    renew(dataset)

    def _reload(self) -> None:
        with self._lock:
            listing, search = {name: self._listing(name) for name in self._seen}, self.search
            if listing[_HANDS] != self._seen[_HANDS]:
                search = Search(Index(Dataset.open(self._folder.uri)))
            elif listing == self._seen and self.is_settled:
                return
            search.index.note(read_reviews(self._folder, (source.id for source in search.index.sources)))
            self.edition += not search.index.ids.equals(self.index.ids)
            self.search, self._seen, self.is_settled = search, listing, not search.index.unsettled()

    def _listing(self, names: Sequence[str]) -> list[tuple[str, int, int]]:
        return [
            (entry.path, entry.size, entry.mtime_ns) for name in names for entry in self._folder.entries(name)
        ]
