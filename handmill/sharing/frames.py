"""Whole frames for the formats that want them: the real ones, or failing that the crops in their places."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pyarrow as pa

from handmill.errors import SourceError
from handmill.hand.arrays import Picture
from handmill.local_paths import recall
from handmill.media.frame import Frame
from handmill.sharing.job import Job
from handmill.sharing.locator import Report
from handmill.sharing.matching import Match
from handmill.sharing.motion import Copy
from handmill.sharing.shards import Samples, by_frame, rows_of_source
from handmill.stages import crops
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Kind, SourceRecord
from handmill.storage.schema import to_numpy
from handmill.storage.tables import take_rows

# Each frame with the hands in it, whose labels are in that frame's pixels.
LabelledFrames = Iterator[tuple[Frame, pa.Table]]
BLACK = "its frames are black around the crops"
_CHECKED_HANDS = 200


def frames_by_source(job: Job, sources: Iterable[Samples]) -> Iterator[tuple[SourceRecord, LabelledFrames]]:
    """A source's frames can be read until the next source is asked for."""
    for samples in sources:
        with _found(job, samples) as found:
            if isinstance(found, SourceError):
                yield samples.source, _from_crops(samples)
                job.report(Report(samples.source, error=found, outcome=BLACK))
            else:
                yield samples.source, found.frames()
                job.report(Report(samples.source, lost=found.lost))


@contextmanager
def copy_of(job: Job, batch: Batch, source: SourceRecord) -> Iterator[Copy | SourceError]:
    """The footage of a source with sequences, or the reason why there is none."""
    with _found(job, Samples(source, partial(_checked_hands, job, batch, source))) as found:
        yield found if isinstance(found, SourceError) else Copy.of(found)


def _checked_hands(job: Job, batch: Batch, source: SourceRecord) -> Iterator[pa.Table]:
    """Hands from all over the source, kept or not, by which a copy of it is checked. There may be none."""
    kind: Kind = "hands" if "hands" in batch.files else "samples"
    rows = rows_of_source(job.dataset.folder, batch, kind, source)
    if rows:
        chosen = rows[:: len(rows) // _CHECKED_HANDS + 1]
        hands = pa.concat_tables(take_rows(job.dataset.folder, batch.file(kind), chosen))
        yield hands.filter(hands["valid"]) if kind == "hands" else hands


@contextmanager
def _found(job: Job, samples: Samples) -> Iterator[Match | SourceError]:
    source = samples.source
    with (
        _own_copies(job.dataset.folder, source, job.kept_videos.get(source.id)) as own,
        job.locator.find(samples, own) as found,
    ):
        yield found


@contextmanager
def _own_copies(folder: Folder, source: SourceRecord, kept: str | None) -> Iterator[list[Path]]:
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
