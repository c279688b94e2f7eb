"""Datasets for tests, made by the collection's plain functions, and copies of their videos."""

import subprocess
from pathlib import Path

import imageio_ffmpeg
import pyarrow.dataset

from handmill.media.sources import link_source
from handmill.settings import Thresholds
from handmill.storage.dataset import Dataset
from tests.collecting import collect

# These tests are not about the filters, whose defaults may change.
_OPEN = {name: 0 if name.startswith("min_") else 1e9 for name in Thresholds.model_fields}


def build(out, files=(), links=None, **chosen):
    """One batch from `files`, and from `links`, which maps links to the files behind them."""
    downloads = {link_source(link).id: path for link, path in (links or {}).items()}
    collect([*files, *(links or ())], out, downloads, **_OPEN | chosen)
    return Dataset.open(out)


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


def contents_of(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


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
