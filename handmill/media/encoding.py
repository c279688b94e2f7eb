"""Writes frames as H.264. An odd width or height gains a black line, since players need even sizes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import ffmpeg
import numpy as np

from handmill.errors import SourceError
from handmill.hand.arrays import Picture
from handmill.media import filters, own_files, process

_MP4 = {"f": "mp4", "movflags": "+faststart"}
# x264's output depends on its thread count and, unless told otherwise, on the CPU.
_SAME_BYTES = {"threads": 2, "x264-params": "cpu-independent=1", "fflags": "+bitexact", "flags": "+bitexact"}
_FINE = {"preset": "veryfast", "crf": 18, "vf": filters.to_bt709("bicubic+accurate_rnd+bitexact")}
_QUICK = {"preset": "ultrafast", "crf": 25, "threads": 2, "vf": filters.to_bt709("bilinear")}
_BLOCK_BYTES = 1 << 20


def write_video(path: Path, frames: Iterable[Picture], fps: float, keyframe_every: int | None = None) -> None:
    """Write frames of one size as an MP4. The same frames give the same bytes.

    `keyframe_every` so many frames, without B-frames, suits readers that take single frames at random.
    """
    spacing = {"g": keyframe_every, "bf": 0} if keyframe_every else {}
    _encode(path, frames, fps, _MP4 | _FINE | _SAME_BYTES | spacing)


def write_piece(path: Path, frames: Iterable[Picture], fps: float) -> None:
    """Encode a stretch of a video that is only to be looked at, quickly and coarsely, for `join_pieces`."""
    _encode(path, frames, fps, {"f": "h264"} | _QUICK)


def join_pieces(path: Path, pieces: Sequence[Path], fps: float) -> None:
    """Write the pieces as one MP4 that is marked as a drawing, without encoding them again."""

    def blocks() -> Iterator[memoryview]:
        for piece in pieces:
            with piece.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    yield memoryview(block)

    mark = {"metadata:s:v": f"handler_name={own_files.MARK}"}  # Unlike a comment, it comes before the index.
    _feed(path, ffmpeg.input("pipe:", f="h264", r=fps), {"c": "copy"} | mark | _MP4, blocks())


def _encode(path: Path, frames: Iterable[Picture], fps: float, options: dict[str, Any]) -> None:
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        raise ValueError("a video needs at least one frame")
    height, width = first.shape[:2]

    def pixels(bgr: Picture) -> memoryview:
        if bgr.shape != (height, width, 3) or bgr.dtype != np.uint8:
            raise ValueError(f"expected uint8 {(height, width, 3)}, got {bgr.dtype} {bgr.shape}")
        return np.ascontiguousarray(bgr).data.cast("B")

    raw = ffmpeg.input("pipe:", f="rawvideo", pix_fmt="bgr24", s=f"{width}x{height}", r=fps)
    _feed(path, raw, {"vcodec": "libx264"} | options, map(pixels, chain([first], frames)))


def _feed(path: Path, source: Any, options: dict[str, Any], blocks: Iterable[memoryview]) -> None:
    """Run ffmpeg on the blocks. Its output appears whole or not at all."""
    unfinished = path.with_name(f".{path.name}.part")
    graph = source.output(f"file:{unfinished}", **options)
    try:
        with process.scratch() as folder, process.run(graph, folder) as running:
            for block in blocks:
                if not running.write(block):
                    break
            if not running.finish():
                raise SourceError(f"{path} could not be written ({running.first_error()})")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
