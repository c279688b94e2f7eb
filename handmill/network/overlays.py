"""Predicted meshes drawn over their photos and videos."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from handmill.collection import crops
from handmill.hand.arrays import Picture
from handmill.hand.render import draw_mesh
from handmill.media.frame import Frame
from handmill.media.photos import read_photo
from handmill.media.video import probe, read_frames, sample
from handmill.sharing.formats.video import write_overlay
from handmill.storage.dataset import OVERLAYS, Dataset
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.schema import to_numpy
from handmill.storage.tables import stream_tables


class _Hand(NamedTuple):
    source_id: str
    frame_index: int
    is_left: bool
    vertices: Float[np.ndarray, "778 3"]


def write_overlays(dataset: Dataset, batch: Batch, fps: float) -> None:
    """One file for each source with a hand. A video shows every frame that was looked at."""
    sources = {source.id: source for source in batch.sources}
    tables = stream_tables(dataset.folder, batch.hands, _Hand._fields)
    hands = (
        hand for table in tables for hand in map(_Hand, *(to_numpy(table, name) for name in _Hand._fields))
    )
    for source_id, own in groupby(hands, key=lambda hand: hand.source_id):
        if (source := sources[source_id]).kind == "photo":
            [picture] = _drawn([read_photo(Path(source.uri))], own, dataset.faces)
            dataset.folder.write(f"{OVERLAYS}/{source_id}.jpg", crops.encode(picture), durable=False)
        else:
            _write_clip(dataset, source, own, fps)


def _write_clip(dataset: Dataset, source: SourceRecord, hands: Iterator[_Hand], fps: float) -> None:
    video = probe(Path(source.uri))
    with closing(read_frames(video, sample(video, fps))) as frames:
        write_overlay(dataset.folder, source.id, _drawn(frames, hands, dataset.faces), min(fps, video.fps))


def _drawn(frames: Iterable[Frame], hands: Iterator[_Hand], faces: np.ndarray) -> Iterator[Picture]:
    hand = next(hands, None)
    for frame in frames:
        picture = frame.bgr.copy()
        while hand and hand.frame_index == frame.index:
            draw_mesh(picture, hand.vertices, faces, hand.is_left)
            hand = next(hands, None)
        yield picture
