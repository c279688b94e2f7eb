"""handmill status, and the summary that closes a collection."""

import json
from typing import TYPE_CHECKING

from handmill.cli.options import Json
from handmill.local_paths import without_keys

if TYPE_CHECKING:
    from handmill.collection.summary import Summary

_SOURCES_SHOWN = 40


def status(dataset: str, /, *, as_json: Json = False) -> None:
    """Show each source's state, and the hands lost at each filter.

    Args:
        dataset: The dataset's folder.
    """
    from handmill.collection.summary import Summary, counted, settings_text
    from handmill.stages.versions import outdated_sources
    from handmill.storage.dataset import Dataset

    opened = Dataset.open(dataset).require_whole()
    summary, outdated = Summary.of(opened), outdated_sources(opened.ledger)
    if as_json:
        settings = without_keys(opened.info.settings)
        changes = [change.model_dump() for change in opened.info.changes]
        return print(
            json.dumps(summary.as_json() | {"settings": settings, "changes": changes, "outdated": outdated})
        )
    print_summary(summary, len(summary.sources), outdated)
    print(f"Settings for new sources: {settings_text(opened.info.settings) or 'the defaults'}.")
    if outdated:
        print(f"Newer stages could improve {counted(len(outdated), 'source')}: collect again with --upgrade.")


def print_summary(
    summary: "Summary", most: int = _SOURCES_SHOWN, outdated: dict[str, list[str]] | None = None
) -> None:
    from handmill.collection.summary import printable, settings_text

    sources = sorted(summary.sources, key=lambda source: source.state == "done")[:most]
    width = max((len(source.id) for source in sources), default=6)
    print(f"{'source':{width}}  {'state':9} {'frames':>8} {'found':>8} {'kept':>6}")
    for source in sources:
        facts = [settings_text(summary.settings_of(source))]
        facts += [f"newer {stage} available" for stage in (outdated or {}).get(source.id, ())]
        note = f"{source.uri}: {source.cause}" if source.cause else source.title
        note += f" ({details})" if (details := ", ".join(filter(None, facts))) else ""
        counts = f"{source.frames:8,} {source.found:8,} {source.kept:6,}"
        print(f"{source.id:{width}}  {source.state:9} {counts}  {printable(note)}")
    if more := len(summary.sources) - len(sources):
        print(f"and {more:,} more, which `handmill status` lists")
    for change in summary.changes[:most]:
        print(
            f"Changed {change.source_id}: {change.what}; {change.before:,} samples became {change.after:,}."
        )
    dropped = {f"  dropped: {reason}": count for reason, count in summary.dropped.items()}
    print("\nIn the whole dataset:")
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
