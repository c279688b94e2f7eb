"""The labelled frames with their meshes drawn over them: one video a source, and one for all photos."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from handmill.collection.contact_sheet import overlays
from handmill.hand.arrays import Picture
from handmill.hand.render import draw_mesh
from handmill.media.video import write_video
from handmill.sharing.frames import Frames
from handmill.sharing.shards import Samples
from handmill.storage.dataset import OVERLAYS
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import to_numpy

NAMES = (OVERLAYS,)
_PHOTOS_FPS = 2


def write(sources: Iterable[tuple[SourceRecord, Frames]], out: Folder, faces: np.ndarray) -> None:
    for source, frames in sources:
        write_overlay(out, source.id, _drawn(frames, faces), _labelled_fps(source))


def write_photos(photos: Iterable[Samples], out: Folder, faces: np.ndarray) -> None:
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


def _drawn(frames: Frames, faces: np.ndarray) -> Iterator[Picture]:
    for frame, hands in frames:
        picture, meshes, sides = frame.bgr.copy(), to_numpy(hands, "vertices"), to_numpy(hands, "is_left")
        for hand in np.argsort(-to_numpy(hands, "joints_3d")[:, 0, 2]):  # the farthest first
            draw_mesh(picture, meshes[hand], faces, bool(sides[hand]))
        yield picture


def write_overlay(out: Folder, stem: str, pictures: Iterable[Picture], fps: float) -> None:
    with TemporaryDirectory(dir=out.root if out.is_local else None, prefix=".") as scratch:
        write_video(path := Path(scratch, "overlay.mp4"), pictures, fps, preview=True)
        out.copy_in(f"{OVERLAYS}/{stem}.mp4", path)
