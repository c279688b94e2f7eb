"""Finds a video's frames: from its packets where that is exact, and by decoding it where it is not.

A frame is identified by its `pts`, the integer presentation time that ffmpeg gives it.
"""

import os
import re
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import numpy as np
from jaxtyping import Float64, Int64

from handmill.errors import PermanentError
from handmill.media import animations, listing, process
from handmill.media.frame_folders import frame_files, frame_times
from handmill.media.listing import Listing
from handmill.media.packets import Packets
from handmill.media.photos import read_photo

MAX_PIXELS = 8192 * 8192

_NO_PTS = np.iinfo(np.int64).min
_STORES_PTS = {"mov", "matroska", "mpegts", "flv", "ivf"}
_CLOCK_MAY_JUMP = {"mpegts", "mpeg"}
_KEYFRAMES_RESET = {"vp9", "av1", "prores", "mjpeg", "dnxhd"}
_ONE_FRAME_A_PACKET = {"h264", "hevc", "ffv1", *_KEYFRAMES_RESET}
_JUMP_S = 10
_DEFAULT_FRAME_S = Fraction(1, 25)


@dataclass(frozen=True, eq=False)
class Video:
    """A video as a player shows it. `timestamps` has every frame's time in display order, from 0."""

    path: Path
    width: int
    height: int
    fps: float
    duration_s: float
    timestamps: Float64[np.ndarray, " frames"] = field(repr=False)
    pts: Int64[np.ndarray, " frames"] = field(repr=False)
    tick_s: float = field(repr=False)
    pixel_format: str = field(repr=False)
    """With its colour tags, such as `yuv420p(tv, bt709, progressive)`."""
    packets: Packets | None = field(repr=False)
    stream: int | None = 0
    """Its number among the file's video streams. None for an animation or a folder of frames."""
    is_interlaced: bool = False

    @property
    def seekable(self) -> bool:
        """False if every read must decode from the first frame, so that the video is best read in one go."""
        return self.packets is not None or self.path.is_dir()


def probe(path: Path, folder_fps: float | None = None) -> Video:
    """Size, rate and frame times. Raises PermanentError for a file that is not a whole video."""
    path = Path(path).absolute()
    if path.is_dir():
        return _probe_folder(path, folder_fps or 1 / float(_DEFAULT_FRAME_S))
    if animations.is_animation(path):
        return _probe_animation(path)
    table = listing.list_packets(path)
    if cause := _truncation(path, table):
        raise PermanentError(f"the video is truncated or damaged ({cause})")
    width, height = _display_size(table)
    pts, tick_s, packets = _frames(path, table)
    steps = _steps(pts, tick_s, table)
    times = np.cumsum([0, *steps], dtype=np.float64) * tick_s.numerator / tick_s.denominator
    pixel_format = re.search(r", (\w+(?:\(.*?\))?), \d+x\d+", table.description)
    return Video(
        path,
        width,
        height,
        fps=len(pts) / float(times[-1]),
        duration_s=float(times[-1]),
        timestamps=times[:-1],
        pts=pts,
        tick_s=float(tick_s),
        pixel_format=pixel_format[1] if pixel_format else "",
        packets=packets,
        stream=table.stream,
        is_interlaced=table.is_interlaced,
    )


def _probe_folder(path: Path, fps: float) -> Video:
    height, width = read_photo(frame_files(path)[0]).bgr.shape[:2]
    times = frame_times(path, fps)
    return Video(
        path, width, height, fps, float(times[-1] + 1 / fps), times, np.arange(len(times)), 0, "", None, None
    )


def _probe_animation(path: Path) -> Video:
    width, height, durations_s = animations.measure(path)
    times = np.cumsum([0, *durations_s])
    frames, duration_s = np.arange(len(durations_s)), float(times[-1])
    return Video(
        path, width, height, len(frames) / duration_s, duration_s, times[:-1], frames, 0, "", None, None
    )


def _truncation(path: Path, table: Listing) -> str:
    """Why the file is not whole, or nothing. On most cut files ffmpeg exits as if all was well."""
    size = path.stat().st_size
    if table.container == "mpegts":  # Its complaints are also those of joined recordings: the decoder judges.
        return "it ends inside a packet" if all(size % packet for packet in (188, 192, 204)) else ""
    if table.flagged(listing.CORRUPT).any():
        return "a packet is incomplete"
    with path.open("rb") as file:
        if table.container == "avi" and size < int.from_bytes(file.read(8)[4:], "little") < 0xFFFFFFFF:
            return "it is shorter than its header says"
        file.seek(-4, os.SEEK_END)
        if table.container == "flv" and not 11 <= int.from_bytes(file.read(), "big") < size:
            return "it does not end with a packet's length"
    return table.find(rf"^\[(?:in#0|{table.container})\S* @ \w+\] \[error\] (.*)")


def _display_size(table: Listing) -> tuple[int, int]:
    """The first picture's size after rotation, with its width stretched to make pixels square."""
    width, height = map(int, table.header[f"dimensions {listing.FIRST_PICTURE}"].split("x"))
    width = max(1, round(width * (Fraction(table.header[f"sar {listing.FIRST_PICTURE}"]) or 1)))
    if width * height > MAX_PIXELS:
        raise PermanentError(f"frames of {width}x{height} are over the limit of {MAX_PIXELS:,} pixels")
    return width, height


def _frames(path: Path, table: Listing) -> tuple[Int64[np.ndarray, " frames"], Fraction, Packets | None]:
    """Each frame's pts in display order, its unit, and the packets if they allow seeking."""
    packets = _seekable_packets(table)
    if packets and _packets_are_frames(table, packets):
        return np.sort(packets.pts[~table.flagged(listing.HIDDEN)]), table.tick_s, packets
    decoded = listing.list_frames(path, table.stream)
    if damage := process.DECODER_DAMAGE.search(decoded.log):
        raise PermanentError(f"the video is truncated or damaged ({damage[1]})")
    pts = decoded.pts()
    if not len(pts):
        raise PermanentError("the video has no frames")
    agrees = decoded.tick_s == table.tick_s and np.isin(pts, table.pts()).all() and (np.diff(pts) > 0).all()
    return pts, decoded.tick_s, packets if agrees else None


def _seekable_packets(table: Listing) -> Packets | None:
    """The packets, if the file gives each a time of its own: that time then names it after any seek."""
    pts, is_key = table.pts(), table.flagged(listing.KEY)
    if table.container not in _STORES_PTS or "Non-monotonic DTS" in table.log:
        return None
    if _NO_PTS in pts or len(np.unique(pts)) < len(pts) or not is_key.any():
        return None
    # A packet that the filters cannot parse is missing from their subsets, whatever it holds.
    if table.codec in ("h264", "hevc") and len(table.pts(listing.REFERENCES)) and "[error]" not in table.log:
        is_reset = is_key & np.isin(pts, table.pts(listing.RESETS))
        return Packets(pts, is_key, is_reset, np.isin(pts, table.pts(listing.REFERENCES)))
    return Packets(pts, is_key, is_key & (table.codec in _KEYFRAMES_RESET), np.ones(len(pts), bool))


def _packets_are_frames(table: Listing, packets: Packets) -> bool:
    """Not so if a packet may hold one field or a hidden frame, or if some lack data or their references."""
    starts_clean = packets.is_key[0] and packets.pts[0] == packets.pts.min()
    is_sound = not table.flagged(listing.CORRUPT).any() and not table.flagged(listing.HIDDEN).all()
    return table.codec in _ONE_FRAME_A_PACKET and not table.is_interlaced and bool(starts_clean) and is_sound


def _steps(
    pts: Int64[np.ndarray, " frames"], tick_s: Fraction, table: Listing
) -> Float64[np.ndarray, " frames"]:
    """Ticks that each frame lasts. The last, and any at which the clock restarts, get the usual number."""
    steps = np.diff(pts, append=pts[-1])
    is_sound = steps > 0
    if table.container in _CLOCK_MAY_JUMP:
        is_sound &= steps < float(_JUMP_S / tick_s)
    alone_s = int(table.durations[0]) * table.tick_s or _DEFAULT_FRAME_S
    return np.where(
        is_sound, steps, np.median(steps[is_sound]) if is_sound.any() else float(alone_s / tick_s)
    )
