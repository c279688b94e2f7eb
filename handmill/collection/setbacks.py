"""The sources of a run that were not collected."""

from collections.abc import Callable, Iterator

from handmill.collection.backoff import Refusals
from handmill.collection.job import record_of
from handmill.errors import SourceError
from handmill.media.sources import Source
from handmill.storage.ledger import SourceRecord


class Setbacks:
    """Failures enter the ledger last, since only the links after one show whether it is the site's fault."""

    def __init__(self, refusals: Refusals, failure_key: Callable[[Source], str]) -> None:
        self._refusals, self._failure_key = refusals, failure_key
        self._failures: dict[str, tuple[Source, SourceRecord, SourceError | None]] = {}

    def note(self, source: Source, record: SourceRecord, error: SourceError | None) -> None:
        self.forget(source)
        if record.state in ("failed", "postponed"):
            self._failures[source.id] = (source, record, error)

    def forget(self, source: Source) -> None:
        self._failures.pop(source.id, None)

    def of(self, source: Source) -> SourceRecord | None:
        return self._failures[source.id][1] if source.id in self._failures else None

    def failures(self) -> Iterator[SourceRecord]:
        for source, record, error in self._failures.values():
            if error and record.state == "failed":
                record.permanent = self._refusals.is_permanent(source, error)
            record.failure_key = self._failure_key(source)
            yield record.model_copy()


def removed(source: Source) -> SourceRecord:
    """Only the run's summary has this: the dataset keeps no trace of such a source."""
    return record_of(source, state="removed", cause="it was removed; --allow-removed takes it again")
