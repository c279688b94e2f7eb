"""An open dataset under review. Work is saved at once; a thread then brings the shards in line."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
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

# From the index, some hands' rows, and their sources' reviews, to the reviews that are to be saved.
Change = Callable[[Index, np.ndarray, Mapping[str, Review]], Mapping[str, Review]]


class Library:
    """`problem` says why the shards lag, if they cannot be written. `revision` changes with all else."""

    def __init__(self, location: str | Path) -> None:
        dataset = Dataset.open(location)
        self._folder = dataset.folder
        self._seen = {names: self._listing(names) for names in (_HANDS, _REVIEWS)}
        self.search = Search(Index(dataset))
        self.is_settled = not self.index.unsettled()
        self.problem: str | None = None
        self.revision = uuid.uuid4().hex
        self._looks_again = False
        self._changed_at = 0.0
        self._lock, self._writing = threading.RLock(), threading.Lock()

    @property
    def index(self) -> Index:
        return self.search.index

    def revise(self, sample_ids: Sequence[str], change: Change) -> None:
        """Save the reviews of these hands' sources as `change` makes them, from what is stored just now."""
        with self._lock, reviews_lock(self._folder):
            if self._listing(_HANDS) != self._seen[_HANDS]:
                self._reload()
            index, rows = self.index, self.index.rows_of(sample_ids)
            source_ids = [index.sources[number].id for number in np.unique(index.source[rows])]
            reviews = {each: read_review(self._folder, each) for each in source_ids}
            try:
                for source_id, review in change(index, rows, reviews).items():
                    self.is_settled, self._changed_at = False, time.monotonic()
                    write_review(self._folder, source_id, review)
                    reviews[source_id] = review
            finally:
                index.note(reviews)
                self.revision = uuid.uuid4().hex

    def set_thresholds(self, chosen: Mapping[str, float | None], check: Callable[[Index], None]) -> None:
        """Filter again as `collect` would with these options, unless `check` refuses the present state."""
        from handmill.web.refiltering import refilter  # slow to import

        try:
            with self._editing() as dataset:
                self._reload()
                check(self.index)
                refilter(dataset, chosen)
        except BusyError as error:  # waiting for a run would hold up the verdicts that come after
            raise UsageError(str(error)) from None
        finally:
            self._reload()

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
                with self._editing():
                    pass
                self._reload()
            self.problem = None
        except BusyError:
            self.problem = "The shards wait for another run to end."
        except (UsageError, OSError, pa.ArrowInvalid) as error:
            self.problem = f"The shards cannot be updated: {error}"
        if self.problem:
            self._changed_at = time.monotonic()

    @contextmanager
    def _editing(self) -> Iterator[Dataset]:
        """The dataset to write to. Afterwards its shards, card and contact sheet are brought in line."""
        # These are slow to import, and only reviewing needs them.
        from handmill.collection.contact_sheet import write_contact_sheet
        from handmill.collection.curate import settle
        from handmill.sharing.card import CARD, write_card

        with self._writing, Dataset.edit(self._folder.uri) as dataset:
            yield dataset
            settle(dataset)
            for name, renew in ((CARD, write_card), (CONTACT_SHEET, write_contact_sheet)):
                if self._folder.exists(name):
                    renew(dataset)

    def _reload(self) -> None:
        with self._lock:
            listing, search = {name: self._listing(name) for name in self._seen}, self.search
            has_changed = listing != self._seen
            if listing[_HANDS] != self._seen[_HANDS]:
                search = Search(Index(Dataset.open(self._folder.uri)))
            elif self.is_settled and not (has_changed or self._looks_again):
                return
            before = self.index.reviews
            reviews = read_reviews(self._folder, (source.id for source in search.index.sources))
            search.index.note(dict.fromkeys(search.index.reviews, Review()) | reviews)
            self.search, self._seen = search, listing
            # S3 dates files to the second, and a review with the other verdict has the same size.
            self._looks_again = has_changed and not self._folder.is_local
            if has_changed or self.index.reviews != before:
                self.revision = uuid.uuid4().hex
            self.is_settled = not search.index.unsettled()

    def _listing(self, names: Sequence[str]) -> list[tuple[str, int, int]]:
        return [
            (entry.path, entry.size, entry.mtime_ns) for name in names for entry in self._folder.entries(name)
        ]
