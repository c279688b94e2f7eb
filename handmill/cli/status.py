"""handmill status, and the summary that closes a collection."""

import json
from typing import TYPE_CHECKING

from handmill.cli.options import Json

if TYPE_CHECKING:
    from handmill.collection.summary import Summary

_SOURCES_SHOWN = 40


def status(dataset: str, /, *, as_json: Json = False) -> None:
    """Show each source's state, and the hands lost at each filter.

    Args:
        dataset: The dataset's folder.
    """
    from handmill.collection.summary import Summary
    from handmill.storage.dataset import Dataset

    summary = Summary.of(Dataset.open(dataset))
    if as_json:
        print(json.dumps(summary.as_json()))
    else:
        print_summary(summary, most=len(summary.sources))


def print_summary(summary: "Summary", most: int = _SOURCES_SHOWN) -> None:
    from handmill.collection.summary import printable

    sources = sorted(summary.sources, key=lambda source: source.state == "done")[:most]
    width = max((len(source.id) for source in sources), default=6)
    print(f"{'source':{width}}  {'state':9} {'frames':>8} {'found':>8} {'kept':>6}")
    for source in sources:
        note = f"{source.uri}: {source.cause}" if source.cause else source.title
        counts = f"{source.frames:8,} {source.found:8,} {source.kept:6,}"
        print(f"{source.id:{width}}  {source.state:9} {counts}  {printable(note)}")
    if more := len(summary.sources) - len(sources):
        print(f"and {more:,} more, which `handmill status` lists")
    dropped = {f"  dropped: {reason}": count for reason, count in summary.dropped.items()}
    print()
    for name, count in {
        "frames": summary.frames,
        "hands found": summary.found,
        **dropped,
        "hands kept": summary.kept,
    }.items():
        print(f"{name:34}{count:10,}")
    print(f"\n{summary.headline}")
    if summary.kept:
        print(f"Shards: {summary.out}/samples   Contact sheet: {summary.out}/contact_sheet.jpg")
    if summary.run:
        print(f"Network: {summary.run}")
