"""The labelled frames with their meshes drawn over them: one video a source, and one for all photos."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from handmill.collection.contact_sheet import overlays
from handmill.collection.overlays import with_meshes, write_overlay
from handmill.hand.arrays import Picture
from handmill.hand.topology import Faces
from handmill.media.frame import Frame
from handmill.sharing.formats import sequence_video
from handmill.sharing.frames import frames_by_source
from handmill.sharing.job import Job
from handmill.sharing.shards import Samples
from handmill.storage.folder import Folder
from handmill.storage.layout import OVERLAYS
from handmill.storage.ledger import SourceRecord
from handmill.threads import in_parallel

NAMES = (OVERLAYS,)
_PHOTOS_FPS = 2


def write(job: Job) -> None:
    faces = job.dataset.faces
    videos = (each for each in job.samples() if each.source.kind != "photo" and not each.source.has_sequences)
    for source, frames in frames_by_source(job, videos):
        write_overlay(job.out, source.id, in_parallel(partial(_drawn, faces), frames), _labelled_fps(source))
    sequence_video.write(job)
    if any(source.kind == "photo" for source in job.sources):
        _write_photos((each for each in job.samples() if each.source.kind == "photo"), job.out, faces)


def _write_photos(photos: Iterable[Samples], out: Folder, faces: Faces) -> None:
    """Photos differ in size, so their crops are shown."""
    tables = (table for samples in photos for table in samples.tables())
    write_overlay(
        out, "photos", (picture for table in tables for picture in overlays(table, faces)), _PHOTOS_FPS
    )


def _labelled_fps(source: SourceRecord) -> float:
    """The rate at which frames were looked at, so that unbroken stretches play at their own speed."""
    return (
        max(round(source.frames / source.duration_s), 1) if source.duration_s else source.fps or _PHOTOS_FPS
    )


def _drawn(faces: Faces, labelled: tuple[Frame, pa.Table]) -> Picture:
    return with_meshes(labelled[0].bgr, labelled[1], faces)
