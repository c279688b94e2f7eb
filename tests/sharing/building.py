"""Datasets for tests, made by the collection's plain functions, and copies of their videos."""

import subprocess
from pathlib import Path

import imageio_ffmpeg
import pyarrow.dataset

from handmill.collection import extract
from handmill.collection.commit import commit, write_hands
from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.fit import fit_detections
from handmill.collection.job import Job, detector_of
from handmill.collection.pool import Pool, discard_parts
from handmill.collection.roster import Roster
from handmill.detection.catalogue import read_description
from handmill.detection.registry import describe
from handmill.media.probing import probe
from handmill.media.sources import link_source, plan
from handmill.settings import Curating, Detecting, Settings, Thresholds
from handmill.sharing.card import write_card
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch
from handmill.storage.tables import stream_tables

# These tests are not about the filters, whose defaults may change.
_OPEN = {name: 0 if name.startswith("min_") else 1e9 for name in Thresholds.model_fields}


def build(out, files=(), links=None, facts=None, stop_after_detection=False, **chosen):
    """One batch from `files`, and from `links`, which maps links to the files behind them."""
    settings, links = Settings(**_OPEN | chosen), links or {}
    with Dataset.create_or_edit(out) as dataset:
        dataset.update(settings=settings.only(Detecting) | settings.only(Curating))
        detector = describe(detector_of(settings)).model_dump(mode="json") | {"name": settings.detector}
        job, pool = Job(dataset.folder.uri, dataset.claim, settings, detector), Pool(dataset)
        paths = {link_source(link).id: path for link, path in links.items()}
        sources = Roster(dataset, job).enrol(plan([*map(str, files), *links]).sources)
        groups = [[source] for source in sources if source.kind != "photo"]
        for group in filter(None, [*groups, [source for source in sources if source.kind == "photo"]]):
            path = Path(paths.get(group[0].id, group[0].uri))
            if group[0].kind == "photo":
                extraction = extract.extract_photos(job, group)
            else:
                record = job.record(group[0], **{"title": path.name} | (facts or {}))
                extraction = extract.extract_video(job, record, probe(path))
            extract.mark_finished(job, group, extraction)
            pool.add(extraction)
        if not stop_after_detection:
            if pool.pending.sources:
                _fit_and_write(dataset, pool.pending, detector)
            discard_parts(dataset.folder, pool.pending.files)
    return Dataset.open(out)


def _fit_and_write(dataset, pending, detector):
    batch = Batch(
        number=dataset.ledger.next_number, sources=pending.sources, detector=detector, fitted_with="fast"
    )
    if batch.found:
        own = pyarrow.dataset.field("source_id").isin([source.id for source in batch.sources if source.found])
        tables = (
            table.filter(own) for name in pending.files for table in stream_tables(dataset.folder, name)
        )
        hands = fit_detections(tables, dataset.model, "fast", read_description(detector))
        batch.sha256[batch.hands] = write_hands(dataset.folder, batch, hands)
    commit(dataset, batch)
    write_contact_sheet(dataset)
    write_card(dataset)


def encode(source, copy, *options):
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        "-v",
        "error",
        "-y",
        "-i",
        source,
        "-an",
        "-preset",
        "veryfast",
    ]
    subprocess.run([*command, *options, copy], check=True)
    return copy


def samples_of(folder):
    return pyarrow.dataset.dataset(Path(folder, "samples")).to_table()


def files_holding(folder, *texts):
    """The files whose name, bytes or, for Parquet, decoded values hold any of the texts."""
    needles = [text.encode() if isinstance(text, str) else text for text in texts]
    paths = Path(folder).rglob("*")
    return [
        path
        for path in paths
        if any(needle in content for content in _contents(folder, path) for needle in needles)
    ]


def _contents(folder, path):
    yield str(path.relative_to(folder)).encode()
    if path.is_file():
        yield path.read_bytes()
    if path.suffix == ".parquet":
        columns = pyarrow.dataset.dataset(path).to_table().flatten().columns
        yield from (
            bytes(buffer) for column in columns for buffer in column.combine_chunks().buffers() if buffer
        )
