"""A dataset's samples and sequences in other formats."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from handmill.collection.curate import settle, unsettled
from handmill.errors import UsageError
from handmill.media.own_files import MARKER, marker
from handmill.sharing import labels
from handmill.sharing.formats import coco, npz, obj, sequence_video, video, youtube3dhands
from handmill.sharing.frames import frames_by_source
from handmill.sharing.locator import FootageLocator, Report
from handmill.sharing.options import Fetching, Format
from handmill.sharing.shards import samples_by_source
from handmill.storage.dataset import Dataset
from handmill.storage.draft import drafted
from handmill.storage.folder import STAGING, Folder
from handmill.storage.layout import INFO, MANIFEST
from handmill.storage.ownership import require_outside_datasets
from handmill.storage.sequences import list_sequences
from handmill.threads import one_thread

# What each format puts into its folder.
_NAMES = {
    "youtube3dhands": youtube3dhands.NAMES,
    "coco": coco.NAMES,
    "obj": obj.NAMES,
    "video": video.NAMES,
    "npz": npz.NAMES,
    "labels": labels.NAMES,
}


def export(
    location: str | Path,
    form: Format,
    out: str | Path,
    copies: Sequence[str] = (),
    options: Fetching = Fetching(),  # noqa: B008  (it is frozen)
    on_source: Callable[[Report], None] = lambda _: None,
) -> None:
    """Write the samples into the folder `out`. `on_source` hears how whole frames were come by."""
    if form == "npz":
        return _export_sequences(location, form, Folder.at(out))
    dataset, folder = _finished(location), Folder.at(out)
    batches, records = dataset.ledger.batches, [source for source in dataset.ledger if source.kept]
    followed = [source for source in dataset.ledger if source.has_sequences]
    if not records and not (form in ("labels", "video") and followed):
        raise UsageError(f"{dataset.folder.uri} has no samples")
    sources = samples_by_source(dataset.folder, batches)
    with _filling(folder, _NAMES[form]) as scratch:
        locator = FootageLocator(
            {each.id: each for each in records + followed}.values(), copies, options, scratch
        )
        if form == "labels":
            labels.write_labels(dataset, folder)
        elif form == "coco":
            coco.write(sources, folder)
        elif form == "obj":
            obj.write(sources, folder, dataset.faces)
        elif form == "youtube3dhands":
            youtube3dhands.write(frames_by_source(dataset.folder, sources, locator, on_source), folder)
        else:
            moving = (
                samples
                for samples in sources
                if samples.source.kind != "photo" and not samples.source.has_sequences
            )
            video.write(frames_by_source(dataset.folder, moving, locator, on_source), folder, dataset.faces)
            sequence_video.write(dataset, locator, folder, on_source)
            if any(record.kind == "photo" for record in records):
                again = samples_by_source(dataset.folder, batches)
                video.write_photos(
                    (each for each in again if each.source.kind == "photo"), folder, dataset.faces
                )


def _export_sequences(location: str | Path, form: Format, out: Folder) -> None:
    """They need no picture, so a labels-only copy serves as well as a dataset."""
    is_copy = (folder := Folder.at(location)).exists(MANIFEST) and not folder.exists(INFO)
    batches = labels.Manifest.read(folder).batches if is_copy else _finished(location).ledger.batches
    if not any(source.has_sequences for batch in batches for source in batch.sources):
        raise UsageError(f"{folder.uri} has no sequences; `handmill collect --motion` makes them")
    with _filling(out, _NAMES[form]):
        npz.write(list_sequences(folder, batches), out)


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
