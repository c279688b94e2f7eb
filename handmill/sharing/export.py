"""A dataset's samples and sequences in other formats."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from handmill.collection.curate import settle, unsettled
from handmill.errors import SourceError, UsageError
from handmill.hand.model import load_model
from handmill.media.own_files import MARKER, marker
from handmill.sharing.job import Job
from handmill.sharing.labels import Manifest
from handmill.sharing.locator import FootageLocator, Report
from handmill.sharing.options import Fetching, Format
from handmill.storage.dataset import Dataset
from handmill.storage.draft import drafted
from handmill.storage.folder import STAGING, Folder
from handmill.storage.layout import INFO, MANIFEST
from handmill.storage.ledger import Batch
from handmill.storage.ownership import require_outside_datasets
from handmill.threads import one_thread

_OF_SEQUENCES = ("npz", "lerobot", "pose", "gltf")
_OF_EITHER = ("video", "labels")
_WITHOUT_CROPS = ("obj", *_OF_SEQUENCES)


class IncompleteExportError(SourceError):
    """The export is written, but frames are black or left out. `reports` are of the sources in question."""

    reports: Sequence[Report] = ()


def export(
    dataset: str | Path,
    format: Format,
    out: str | Path,
    videos: str | Path | Sequence[str | Path] = (),
    *,
    model: str | Path | None = None,
    on_source: Callable[[Report], None] = lambda _: None,
    **fetching: Any,
) -> None:
    """Write a dataset, or its labels-only copy, into the folder `out`. The arguments are the command's.

    `on_source` hears how each source's whole frames were come by. If any could not be had,
    `IncompleteExportError` is raised once the rest is written.
    """
    if format not in get_args(Format):
        raise UsageError(f"there is no format {format!r}; use {', '.join(get_args(Format))}")
    options, copies = Fetching.load(**fetching), [videos] if isinstance(videos, str | Path) else videos
    if model:
        load_model(Path(model))
    opened, batches = _opened(dataset, format)
    wanted = [each for batch in batches for each in batch.sources if each.kept or each.has_sequences]
    _require_content(opened, batches, format)
    writer, folder, faults = import_module(f"handmill.sharing.formats.{format}"), Folder.at(out), []

    def report(report: Report) -> None:
        if report.error or report.lost:
            faults.append(report)
        on_source(report)

    with _filling(folder, writer.NAMES) as scratch:
        locator = FootageLocator(wanted, list(map(str, copies)), options, scratch)
        writer.write(Job(opened, batches, folder, locator, report))
    if faults:
        raise _incomplete(folder, faults)


def _opened(location: str | Path, format: Format) -> tuple[Dataset, list[Batch]]:
    folder = Folder.at(location)
    if folder.exists(INFO) or not folder.exists(MANIFEST):
        dataset = _finished(location)
        return dataset, dataset.ledger.batches
    if format not in _WITHOUT_CROPS:
        raise UsageError(
            f"{folder.uri} is a labels-only copy, and {format} needs a dataset; `handmill restore` makes one"
        )
    manifest = Manifest.read(folder)
    return Dataset(folder, manifest.info), manifest.batches


def _require_content(dataset: Dataset, batches: Sequence[Batch], format: Format) -> None:
    sources = [source for batch in batches for source in batch.sources]
    has_sequences = any(source.has_sequences for source in sources)
    if format in _OF_SEQUENCES:
        if not has_sequences:
            raise UsageError(f"{dataset.folder.uri} has no sequences; `handmill collect --motion` makes them")
    elif not any(source.kept for source in sources) and not (format in _OF_EITHER and has_sequences):
        raise UsageError(f"{dataset.folder.uri} has no samples")


def _incomplete(out: Folder, reports: Sequence[Report]) -> IncompleteExportError:
    others = f"; {len(reports) - 1:,} more sources lack frames" if reports[1:] else ""
    error = IncompleteExportError(f"{out.uri} is written, but incomplete. {reports[0].lines()[0]}{others}")
    error.reports = reports
    return error


def _finished(location: str | Path) -> Dataset:
    """The dataset, once its shards follow the latest verdicts and removals."""
    dataset = Dataset.open(location).require_whole()
    if unsettled(dataset) or any(map(dataset.ledger.batch, drafted(dataset.folder))):
        with Dataset.edit(location) as dataset:
            settle(dataset)
    return dataset


@contextmanager
def _filling(out: Folder, names: Sequence[str]) -> Iterator[Folder]:
    """Nothing in `out` is replaced, and a failure leaves nothing behind. Yields a place for downloads."""
    require_outside_datasets(out)
    if out.exists(INFO):
        raise UsageError(f"{out.uri} belongs to a dataset; use another --out")
    if taken := [name for name in names if out.exists(name)]:
        raise UsageError(f"{out.uri} already holds {taken[0]}; delete that, or use another --out")
    try:
        out.make("")
    except OSError as error:
        raise UsageError(f"cannot write to {out.uri}: {error}") from None
    had_staging, earlier = out.exists(STAGING), out.read(MARKER) if out.exists(MARKER) else b""
    try:
        out.write(MARKER, marker(names, earlier))
        with one_thread(), out.scratch() as scratch:
            yield Folder.at(scratch)
    except BaseException:
        for name in names:
            out.delete(name)
        out.delete(MARKER)
        if earlier:
            out.write(MARKER, earlier)
        raise
    finally:
        if not had_staging and not out.entries(STAGING):
            out.delete(STAGING)
