"""Samples and reads the frames of a video, streamed through ffmpeg.

Frames are picked by `pts`, and ffmpeg reports the `pts` of each picture that it hands over. So a frame's
index is checked, never inferred from a count, whatever was skipped on the way to it.
"""

import logging
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int64

from handmill.devices import gpu_index
from handmill.errors import PermanentError, SourceError
from handmill.media import animations, filters, process
from handmill.media.frame import Frame
from handmill.media.packets import Packets
from handmill.media.probing import Video

logger = logging.getLogger(__name__)

Indices = Int64[np.ndarray, " frames"]

_SEEK_PAYS_FRAMES = 30
"""Starting another ffmpeg costs about as much as decoding this many frames."""
_SLOWEST_FRAME_S = 0.25
_SEEK_MARGIN_S = 1.0
"""Some containers seek by decoding time, which runs behind `pts`. Packets before the keyframe are dropped."""


class _Way(NamedTuple):
    """A way to decode. Without `packets` it takes everything from the start."""

    packets: Packets | None
    threads: int
    gpu: int | None = None


def sample(video: Video, fps: float) -> Indices:
    """The frame on screen at 0, 1/fps, 2/fps... seconds, each once; every frame if the video has no more."""
    if not fps > 0:
        raise ValueError(f"fps must be positive, got {fps}")
    if fps >= video.fps * 0.999:
        return np.arange(len(video.timestamps))
    # The number of the first tick at or after each frame's start. The slack covers times rounded to 1 ms.
    ticks = np.ceil((np.append(video.timestamps, video.duration_s) - 1.1e-3) * fps)
    is_sampled = np.diff(ticks) > 0
    is_sampled[0] = True
    return np.flatnonzero(is_sampled)


def read_frames(
    video: Video, indices: Iterable[int], threads: int = 1, device: str = "cpu"
) -> Generator[Frame, None, None]:
    """The frames at any ascending indices, with the pixels that a full decode gives them.

    One thread costs the least CPU, which suits callers that decode several stretches at once.
    """
    wanted = np.fromiter(indices, np.int64)
    if len(wanted) and (wanted[0] < 0 or wanted[-1] >= len(video.pts) or (np.diff(wanted) <= 0).any()):
        raise ValueError(f"frame indices must ascend within 0 to {len(video.pts) - 1}")
    if video.stream is None:
        pictures = animations.pictures(video.path, wanted, video.width, video.height)
        for index, bgr in zip(wanted, pictures, strict=True):
            yield Frame(int(index), float(video.timestamps[index]), bgr)
        return
    done = 0
    for way in (ways := list(_ways(video, threads, device))):
        try:
            for run in _runs(video, way.packets, wanted[done:]):
                with closing(_decode(video, run, way)) as frames:
                    for frame in frames:
                        yield frame
                        done += 1
            return
        except SourceError as error:
            if way is ways[-1] or (way.gpu is None and not isinstance(error, PermanentError)):
                raise
            logger.debug("Decoding more of %s, as a shortcut failed: %s", video.path.name, error)


def _ways(video: Video, threads: int, device: str) -> Iterator[_Way]:
    """The quickest first.

    A stream may flag as disposable a frame that others need, or as a keyframe one that is not whole.
    """
    if device != "cpu" and re.match(r"yuv420p\b", video.pixel_format):
        yield _Way(video.packets, threads, gpu_index(device))
    for packets in [video.packets, video.packets.without_skipping(), None] if video.packets else [None]:
        yield _Way(packets, threads)


def _runs(video: Video, packets: Packets | None, wanted: Indices) -> list[Indices]:
    """Split the wanted frames wherever seeking to the next one is cheaper than decoding up to it."""
    if packets is None or not len(wanted):
        return [wanted] if len(wanted) else []
    keyframes = np.searchsorted(video.pts, packets.keyframes(video.pts[wanted]))
    return np.split(wanted, np.flatnonzero(keyframes[1:] - wanted[:-1] > _SEEK_PAYS_FRAMES) + 1)


def _skipping(video: Video, packets: Packets, wanted: Indices) -> tuple[dict[str, Any], str]:
    """Input options that seek, and a packet filter that spares the decoder what no wanted frame needs."""
    pts = video.pts[wanted]
    seek_s = packets.keyframes(pts[:1])[0] * video.tick_s - _SEEK_MARGIN_S
    seek = {"ss": f"{seek_s:.6f}", "seek_timestamp": 1, "noaccurate_seek": None}
    is_late = seek_s > video.pts[0] * video.tick_s
    return seek if is_late else {}, filters.drop_packets(packets.pts, ~packets.needed_for(pts))


def _needed(video: Video, wanted: Indices) -> Indices:
    """The frames to decode: deinterlacing takes the one before and the one after as well."""
    if not video.is_interlaced:
        return wanted
    return np.unique((wanted[:, None] + (-1, 0, 1)).clip(0, len(video.pts) - 1))


def _select(video: Video, indices: Indices) -> str:
    return filters.select_frames(video.pts, np.isin(video.pts, video.pts[indices]))


def _decoder(video: Video, wanted: Indices, way: _Way, folder: Path) -> Any:
    needed, select, packets = _needed(video, wanted), _select(video, wanted), way.packets
    options, packet_filter = (
        _skipping(video, packets, needed) if packets else ({}, process.FROM_FIRST_KEYFRAME)
    )
    if video.is_interlaced:
        select = f"{_select(video, needed)},{filters.DEINTERLACE},{select}"
    if way.gpu is not None:  # Its pictures come as NV12, which the scaler would turn into other colours.
        options, select = options | {"hwaccel": "cuda", "hwaccel_device": way.gpu}, f"{select},format=yuv420p"
    # An option named with a slash takes its value from a file: these can outgrow a command line.
    (folder / "packets").write_text(packet_filter)
    (folder / "frames").write_text(f"{select},{filters.to_bgr(video)}")
    report = {"stats_enc_pre": f"file:{folder / 'pts'}", "stats_enc_pre_fmt": "{pts}"}
    raw = {"f": "rawvideo", "threads": 1, "avioflags": "direct", **process.SAME_TIMES}
    source = process.open_video(
        video.path, video.stream or 0, way.threads, **options, **{"/bsf:v": folder / "packets"}
    )
    return source.output("pipe:", **raw, **report, **{"/filter:v": folder / "frames"})


def _decode(video: Video, wanted: Indices, way: _Way) -> Generator[Frame, None, None]:
    """One ffmpeg's worth of frames."""
    # Where a clock restarts, frames share a pts: all of them arrive, and the unwanted ones are passed over.
    arriving = np.flatnonzero(np.isin(video.pts[: wanted[-1] + 1], video.pts[wanted]))
    first = _needed(video, wanted)[:1]
    start = np.searchsorted(video.pts, way.packets.keyframes(video.pts[first])[0]) if way.packets else 0
    gaps = np.diff(arriving, prepend=start)
    with process.scratch() as folder:
        (folder / "pts").touch()
        graph = _decoder(video, wanted, way, folder)
        with process.run(graph, folder) as decoder, (folder / "pts").open("rb") as reported:
            for index, gap, is_wanted in zip(arriving, gaps, np.isin(arriving, wanted), strict=True):
                bgr = np.empty((video.height, video.width, 3), np.uint8)
                if not decoder.read_into(bgr.data.cast("B"), extra_s=gap * _SLOWEST_FRAME_S):
                    decoder.finish()
                    raise PermanentError(
                        f"the video is damaged: it ends before frame {index} ({decoder.first_error()})"
                    )
                if damage := decoder.new_damage():
                    raise PermanentError(f"the video is damaged near frame {index} ({damage})")
                if reported.readline() != b"%d\n" % video.pts[index]:
                    raise PermanentError(f"the video is damaged: frame {index} cannot be decoded")
                if is_wanted:
                    yield Frame(int(index), float(video.timestamps[index]), bgr)
