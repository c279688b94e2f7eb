"""Reads picture files with several frames: animated WebP, PNG and AVIF, and the pages of a TIFF or HEIC."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from handmill.errors import PermanentError, SourceError
from handmill.hand.arrays import Picture
from handmill.media import photos
from handmill.media.frame_folders import frame_files

PAGE_S = 2.0
"""Pages have no times, and may show anything. At this distance no hand is tracked from one to the next."""

_SHORTEST_MS, _DEFAULT_MS = 10, 100  # Browsers give the default to a frame that lasts no longer than this.
_TIFF_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101


def is_animation(path: Path) -> bool:
    """False for a single picture, and for whatever is no picture. True if the later frames are damaged."""
    has_several = False
    with suppress(SourceError), photos.opened(path) as file:
        # The further pictures of a JPEG (MPO) are depth or gain maps.
        has_several = file.format != "MPO" and getattr(file, "is_animated", False)
        has_several = has_several and len(_positions(file)) > 1
    return has_several


def measure(path: Path) -> tuple[int, int, list[float]]:
    """The first frame's width and height, and the seconds for which each frame is shown."""
    with photos.opened(path) as file:
        positions, durations_s = _positions(file), []
        file.seek(positions[0])
        height, width = photos.shown(file).shape[:2]
        if file.format in ("TIFF", "HEIF"):
            return width, height, [PAGE_S] * len(positions)
        for position in positions:
            file.seek(position)
            file.load()
            stated_ms = file.info.get("duration", 0)
            durations_s.append((stated_ms if stated_ms > _SHORTEST_MS else _DEFAULT_MS) / 1000)
    return width, height, durations_s


def pictures(path: Path, indices: Iterable[int], width: int, height: int) -> Iterator[Picture]:
    """The frames at ascending indices, also of a folder. One of another shape gets black bars."""
    for bgr in _files(path, indices) if path.is_dir() else _pages(path, indices):
        fits = bgr.shape[:2] == (height, width)
        yield bgr if fits else np.array(ImageOps.pad(Image.fromarray(bgr), (width, height)))


def _pages(path: Path, indices: Iterable[int]) -> Iterator[Picture]:
    with photos.opened(path) as file:
        positions = _positions(file)
        for index in indices:
            file.seek(positions[index])
            yield photos.shown(file)


def _files(folder: Path, indices: Iterable[int]) -> Iterator[Picture]:
    files = frame_files(folder)
    for index in indices:
        try:
            yield photos.read_photo(files[index]).bgr
        except PermanentError as error:
            raise PermanentError(f"{files[index].name}: {error}") from None


def _positions(file: Image.Image) -> list[int]:
    """Pillow's numbers for the frames, without previews and posters."""
    if file.format == "TIFF":
        kinds = [page.getexif().get(_TIFF_SUBFILE_TYPE, 0) for page in ImageSequence.Iterator(file)]
        return [number for number, kind in enumerate(kinds) if not kind & _PREVIEW_OR_MASK]
    return list(range(bool(file.info.get("default_image")), getattr(file, "n_frames", 1)))
