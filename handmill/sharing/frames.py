"""Whole frames for the formats that want them: the real ones, or failing that the crops in their places."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pyarrow as pa

from handmill.collection.downloads import kept_videos
from handmill.errors import SourceError
from handmill.hand.arrays import Picture
from handmill.local_paths import recall
from handmill.media.frame import Frame
from handmill.sharing.locator import FootageLocator, Report
from handmill.sharing.shards import Samples, by_frame
from handmill.stages import crops
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import to_numpy

# Each frame with the hands in it, whose labels are in that frame's pixels.
LabelledFrames = Iterator[tuple[Frame, pa.Table]]


def frames_by_source(
    folder: Folder, sources: Iterable[Samples], locator: FootageLocator, on_source: Callable[[Report], None]
) -> Iterator[tuple[SourceRecord, LabelledFrames]]:
    """A source's frames can be read until the next source is asked for."""
    kept = kept_videos(folder)
    for samples in sources:
        source = samples.source
        with own_copies(folder, source, kept.get(source.id)) as own, locator.find(samples, own) as found:
            if isinstance(found, SourceError):
                yield source, _from_crops(samples)
                on_source(Report(source, error=found))
            else:
                yield source, found.frames()
                on_source(Report(source, lost=found.lost))


@contextmanager
def own_copies(folder: Folder, source: SourceRecord, kept: str | None) -> Iterator[list[Path]]:
    if kept is None:
        yield [path] if (path := recall(source.path_key)) else []
    else:
        with TemporaryDirectory() as scratch:
            yield [folder.as_file(kept, Path(scratch))]


def _from_crops(samples: Samples) -> LabelledFrames:
    for index, hands in by_frame(samples.tables()):
        bgr = crops_in_place(hands, hands["width"][0].as_py(), hands["height"][0].as_py())
        yield Frame(index, hands["timestamp"][0].as_py(), bgr), hands


def crops_in_place(hands: pa.Table, width: int, height: int) -> Picture:
    """A black frame with each crop where it was cut from. Where two overlap, the finer one wins."""
    bgr, flags = np.zeros((height, width, 3), np.uint8), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pieces = zip(to_numpy(hands, "image"), to_numpy(hands, "crop"), strict=True)
    for jpeg, crop in sorted(pieces, key=lambda piece: piece[1][0, 0]):
        cv2.warpAffine(crops.decode(jpeg), crop, (width, height), bgr, flags, cv2.BORDER_TRANSPARENT)
    return bgr
