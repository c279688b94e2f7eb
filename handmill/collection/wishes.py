"""What the user says of one source: its parts, its focal length and the length of its hands."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from handmill.collection.choices import Choices, Stored
from handmill.errors import UsageError
from handmill.media import spans
from handmill.media.list_columns import Times
from handmill.media.sources import Source
from handmill.settings import Measuring, overridden
from handmill.storage.ledger import SourceRecord


def with_wishes(source: Source, choices: Choices, stored: Stored, had: list[spans.Span]) -> Source:
    """A list's columns come before the options, and both before what is `stored` and the parts it `had`."""
    if source.kind == "playlist":  # its videos inherit the columns as they were given
        return source
    wanted = overridden(choices.over(stored), source.measures)
    own = [] if source.kind == "photo" else _spans(source, had, choices)
    return replace(source, measures={name: wanted[name] for name in Measuring.model_fields}, spans=own)


def with_times_of_copies(sources: list[Source]) -> list[Source]:
    """Files with the same bytes become one source, so each stands for the parts of all."""
    times: dict[str, tuple[Times, ...]] = defaultdict(tuple)
    for source in sources:
        times[_content(source)] += source.times
    return [replace(each, times=own) if (own := times[_content(each)]) else each for each in sources]


def measures_of(record: SourceRecord) -> dict[str, Any]:
    return record.model_dump(include=set(Measuring.model_fields))


def _spans(source: Source, stored: list[spans.Span], choices: Choices) -> list[spans.Span]:
    """An option sets that end of the source's one part. A list adds its parts to those that it had."""
    given, reset = choices.given, {"all", "start", "end"} & set(choices.given.reset.split(","))
    if source.times:
        listed = [(_first(start, given.start, 0), _first(end, given.end)) for start, end in source.times]
        wanted = spans.added([] if reset else stored, listed)
    elif reset or given.start is not None or given.end is not None:
        start, end = stored[0] if len(stored) == 1 and "all" not in reset else spans.WHOLE
        start = _first(given.start, 0 if "start" in reset else start)
        wanted = spans.normalised([(start, _first(given.end, None if "end" in reset else end))])
    else:
        return stored
    if empty := [span for span in wanted if span[1] is not None and span[1] <= span[0]]:
        raise UsageError(
            f"{source.name} would run from {spans.spans_text(empty[:1])}: give a start and an end"
        )
    return wanted


def _content(source: Source) -> str:
    return source.id.rpartition("-")[2] if source.kind == "video" else source.id


def _first(*values: float | None) -> Any:
    return next((value for value in values if value is not None), None)
