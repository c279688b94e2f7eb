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
        with _own_copies(folder, source, kept.get(source.id)) as own, locator.find(samples, own) as found:
            if isinstance(found, SourceError):
                yield source, _from_crops(samples)
                on_source(Report(source, error=found))
            else:
                yield source, found.frames()
                on_source(Report(source, lost=found.lost))


@contextmanager
def _own_copies(folder: Folder, source: SourceRecord, kept: str | None) -> Iterator[list[Path]]:
    if kept is None:
        yield [path] if (path := recall(source.path_key)) else []
    else:
        with TemporaryDirectory() as scratch:
            yield [folder.as_file(kept, Path(scratch))]


def _from_crops(samples: Samples) -> LabelledFrames:
    """Black frames with each crop where it was cut from. Where two overlap, the finer one wins."""
    for index, hands in by_frame(samples.tables()):
        size = (hands["width"][0].as_py(), hands["height"][0].as_py())
        bgr = np.zeros((*size[::-1], 3), np.uint8)
        pieces = zip(to_numpy(hands, "image"), to_numpy(hands, "crop"), strict=True)
        for jpeg, crop in sorted(pieces, key=lambda piece: piece[1][0, 0]):
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            cv2.warpAffine(crops.decode(jpeg), crop, size, bgr, flags, cv2.BORDER_TRANSPARENT)
        yield Frame(index, hands["timestamp"][0].as_py(), bgr), hands
