"""What a run did to the sources that the dataset had already."""

from collections.abc import Iterator

from handmill.collection.summary import settings_text, source_settings
from handmill.collection.wishes import measures_of
from handmill.storage.dataset import Change
from handmill.storage.ledger import Batch, Ledger, SourceRecord


class Snapshot:
    """The ledger at one moment. A change replaces its batches and records, so none need be copied."""

    def __init__(self, ledger: Ledger) -> None:
        self._then = [(source, batch) for batch in ledger.batches for source in batch.sources if source.found]

    def changes(self, ledger: Ledger) -> list[Change]:
        """Those that changed the most samples come first."""
        changes = []
        for then, batch in self._then:
            now = ledger.get(then.id)
            if now and (what := ", ".join(_differences(then, batch, now, ledger.batch_of(now.id)))):
                changes.append(Change(source_id=now.id, what=what, before=then.kept, after=now.kept))
        return sorted(changes, key=lambda change: -abs(change.after - change.before))


def _differences(then: SourceRecord, old: Batch, now: SourceRecord, new: Batch) -> Iterator[str]:
    if old.number != new.number:
        yield f"detected again ({settings_text(source_settings(now, new))})"
    elif measures_of(then) != measures_of(now):
        yield f"fitted again ({settings_text(measures_of(now)) or 'with no measure given'})"
    elif stages := [stage.name for stage in new.stages if stage not in old.stages]:
        yield f"ran {' and '.join(stages)}"
    elif old.filtered_with and new.filtered_with and old.filtered_with.settings != new.filtered_with.settings:
        yield "filtered again"
    elif old.reviews_digest != new.reviews_digest and then.kept != now.kept:
        yield "reviews applied"
    if then.state != now.state:
        yield f"{now.state}, as {now.cause}" if now.cause else "back in the shards"
    if old.number == new.number and then.subtitles_key != now.subtitles_key:
        yield "subtitles read again"
    if then.uri != now.uri:
        yield f"now named {now.uri}"
    if then.split and then.split != now.split:
        yield f"moved from {then.split} to {now.split}"
