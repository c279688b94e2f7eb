"""handmill export, restore, verify and remove."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from handmill.cli.options import Model, given
from handmill.sharing.options import Fetching, Format

if TYPE_CHECKING:
    from handmill.sharing.locator import Report

Options = Annotated[Fetching | None, Parameter(name="*")]
Videos = Annotated[
    tuple[str, ...],
    Parameter(
        consume_multiple=True, show_default=False, help="Local copies of the sources: files or folders."
    ),
]


def export(
    dataset: str,
    /,
    *,
    format: Format,
    out: str,
    videos: Videos = (),
    model: Model = None,
    options: Options = None,
) -> int:
    """Write a dataset's samples or sequences in another format. Exits with 1 if whole frames are missing.

    Args:
        dataset: The dataset's folder, or a labels-only copy.
        format: `npz`, `lerobot`, `pose` and `gltf` hold the sequences of --motion. `labels` holds no picture.
            `youtube3dhands`, `lerobot` and `video` get whole frames from the sources.
        out: The folder to write into, or s3://bucket/prefix.
    """
    from handmill.sharing.export import IncompleteExportError, export

    try:
        export(dataset, format, out, videos, on_source=_show, **given(options))
    except IncompleteExportError as error:
        _say(f"The export in {out} is incomplete. Sources with missing frames: {len(error.reports):,}.")
        return 1
    _say(f"Exported {dataset} to {out}")
    return 0


def restore(labels: str, /, *, out: str, videos: Videos = (), options: Options = None) -> int:
    """Make a dataset from a labels-only copy and its videos. A rerun tries the sources that failed.

    Args:
        labels: The folder that `handmill export --format labels` wrote.
        out: The dataset: a folder, or s3://bucket/prefix.
    """
    from handmill.sharing.restore import restore
    from handmill.storage.layout import LOST

    def show(report: "Report") -> None:
        source = report.source
        outcome = f"{source.state}: {source.cause}" if report.error else f"{source.found:,} hands"
        _say(f"{source.id}: {outcome}")
        _show(report)

    reports = restore(labels, out, videos, Fetching(**given(options)), show)
    failed, lost = sum(bool(each.error) for each in reports), sum(len(each.lost) for each in reports)
    hands = sum(each.source.found for each in reports)
    _say(f"Restored {hands:,} hands from {len(reports) - failed:,} of {len(reports):,} sources to do.")
    if lost:
        _say(f"{lost:,} labelled frames no longer exist; {out}/{LOST} lists them.")
    return 1 if failed else 0


def verify(
    dataset: str, /, *, repair: Annotated[bool, Parameter(negative=())] = False, model: Model = None
) -> int:
    """Name each missing, damaged or foreign file. Exits with 1 if there is one.

    Args:
        dataset: The dataset's folder.
        repair: First rebuild each faulty file from the others, and finish unfinished batches.
    """
    from handmill.sharing import verify as checks
    from handmill.sharing.repair import repair as mend
    from handmill.storage.dataset import Dataset

    if repair:
        mend(dataset)
    opened, faults = Dataset.open(dataset), []
    for finding in checks.verify(opened):
        _say(f"{finding.fault}: {finding.name} ({finding.remedy})")
        faults.append(finding.fault)
    if damage := len(faults) - faults.count("unfinished"):
        _say(f"Faulty files: {damage:,}.")
        return 1
    samples = sum(source.kept for source in opened.ledger)
    _say("No damage, but some work is unfinished." if faults else f"Sound: {samples:,} samples.")
    return 0


def remove(
    dataset: str, source: Annotated[str, Parameter(allow_leading_hyphen=True)], /, *, model: Model = None
) -> None:
    """Delete every trace of a source and of its duplicates. Later runs skip it, until --allow-removed.

    Args:
        dataset: The dataset's folder.
        source: Its id, its link in any form, or its path.
    """
    from handmill.sharing.remove import remove

    records = remove(dataset, source)
    for record in records:
        _say(f"Removed {record.id} with {record.found:,} hands, {record.kept:,} of them samples.")
        if record.duplicate_of and all(other.id != record.duplicate_of for other in records):
            _say(f"It was a duplicate. The same footage stays as {record.duplicate_of}.")
    if not records:
        _say("Nothing of it is left.")


def _show(report: "Report") -> None:
    for line in report.lines():
        _say(line)


def _say(line: str) -> None:
    from handmill.collection.summary import printable

    print(printable(line), flush=True)
