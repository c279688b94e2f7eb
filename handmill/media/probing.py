"""Lists a video's frames, from its packets where that is exact and by decoding it where it is not.

A frame is identified by its `pts`, the integer presentation time that ffmpeg gives it.
"""

import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import ffmpeg
import numpy as np
from jaxtyping import Bool, Float64, Int64

from handmill.errors import PermanentError
from handmill.media import process

MAX_PIXELS = 8192 * 8192
DECODER_DAMAGE = re.compile(
    "corrupt decoded frame|error while decoding MB|Could not find ref with POC"
    "|Decoding error|Error submitting packet to decoder"
)
FROM_FIRST_KEYFRAME = "noise=amount=0:drop='not(st(0,max(ld(0),key)))'"
"""A packet filter. A recording that begins between keyframes is whole from its first keyframe on."""

_KEY, _CORRUPT, _HIDDEN = 1, 2, 4
_NO_PTS = np.iinfo(np.int64).min
_STORES_PTS = {"mov", "matroska", "mpegts", "flv", "ivf"}
_ONE_FRAME_A_PACKET = {"h264", "hevc", "vp9", "av1", "prores", "mjpeg", "ffv1", "dnxhd"}
_ONLY_REFERENCES = "filter_units=discard=nonref"


@dataclass(frozen=True, eq=False)
class Packets:
    """The compressed frames in decoding order."""

    pts: Int64[np.ndarray, " packets"]
    is_key: Bool[np.ndarray, " packets"]
    is_reference: Bool[np.ndarray, " packets"]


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

    @property
    def seekable(self) -> bool:
        """False if every read must decode from the first frame, so that the video is best read in one go."""
        return self.packets is not None


@dataclass(frozen=True)
class _Listing:
    """ffmpeg's `framecrc` table: header values by name and stream, and a row for each packet."""

    header: dict[str, str]
    rows: Int64[np.ndarray, "rows 4"]
    log: str

    def stream(self, number: int) -> Int64[np.ndarray, "3 packets"]:
        """The pts, duration and flags of one output stream."""
        return self.rows[self.rows[:, 0] == number, 1:].T

    def find(self, pattern: str) -> str:
        found = re.search(pattern, self.log, re.MULTILINE)
        return found[1] if found else ""

    @property
    def container(self) -> str:
        return self.find(r"^\[info\] Input #0, (\w+)")

    @property
    def description(self) -> str:
        return self.find(r"^\[info\] +Stream #0:\d+\S*: Video: (?!.*attached pic)(.*)")

    @property
    def codec(self) -> str:
        return re.split(r"\W", self.description)[0]


def probe(path: Path) -> Video:
    """Size, rate and frame times. Raises PermanentError for a file that is not a whole video."""
    path = Path(path).absolute()
    listing = _list_packets(path)
    _check_whole(path, listing)
    pts, durations, flags = listing.stream(0)
    shown = np.sort(pts[flags & _HIDDEN == 0])
    tick = Fraction(listing.header["tb 0"])
    packets = _seekable_packets(listing)
    if packets is None or not _packets_are_frames(listing, packets):
        decoded = _list_frames(path)
        shown = decoded.stream(0)[0]
        same_clock = Fraction(decoded.header["tb 0"]) == tick
        tick = Fraction(decoded.header["tb 0"])
        if not (same_clock and np.isin(shown, pts).all() and (np.diff(shown) > 0).all()):
            packets = None
    if len(shown) == 0:
        raise PermanentError("the video has no frames")
    steps = _steps(shown, tick, may_jump=listing.container in ("mpegts", "mpeg"))
    last_s = float(np.median(steps) * tick) if len(steps) else float(durations[0] * tick) or 0.04
    timestamps = np.concatenate([[0], np.cumsum(steps)]) * tick.numerator / tick.denominator
    duration_s = float(timestamps[-1]) + last_s
    pixel_format = re.search(r", (\w+(?:\([^)]*\))?), \d+x\d+", listing.description)
    return Video(
        path,
        *_display_size(listing),
        fps=len(shown) / duration_s,
        duration_s=duration_s,
        timestamps=timestamps,
        pts=shown,
        tick_s=float(tick),
        pixel_format=pixel_format[1] if pixel_format else "",
        packets=packets,
    )


def _list_packets(path: Path) -> _Listing:
    """Stream 0 is every packet, stream 1 the first picture, and stream 2 the packets that others refer to."""
    video = process.open_video(path)
    options = {"c": "copy", "copyinkf": None, "c:1": "wrapped_avframe", "filter:1": "trim=end_frame=1"}
    try:
        return _list(
            ffmpeg.output(
                video, video, video, "pipe:", f="framecrc", **options, **{"bsf:2": _ONLY_REFERENCES}
            )
        )
    except PermanentError:  # The filter knows few codecs, and asking for the codec first would cost a launch.
        return _list(ffmpeg.output(video, video, "pipe:", f="framecrc", **options))


def _list_frames(path: Path) -> _Listing:
    video = process.open_video(path, bsf=FROM_FIRST_KEYFRAME)
    # A frame's pts travels as its duration would not: the muxer rewrites times that run backwards.
    with process.scratch() as folder:
        stats = {
            "stats_enc_pre": "pipe:1",
            "stats_enc_pre_fmt": "#tb 0: {tbi}\n0,0,{ptsi},0",
            "fps_mode": "passthrough",
        }
        listing = _list(video.output(str(folder / "none"), f="null", **stats))
    if damage := DECODER_DAMAGE.search(listing.log):
        raise PermanentError(f"the video is damaged ({damage[0]})")
    if not len(listing.rows):
        raise PermanentError("the video has no frames")
    return listing


def _list(graph: object) -> _Listing:
    with process.scratch() as folder, process.run(graph, folder) as running:
        header, rows = _parse(running.lines())
        if running.finish():
            return _Listing(header, rows, running.log())
        if "matches no streams" in running.log():
            raise PermanentError("the file has no video stream: it is audio only, or holds only cover art")
        if "not on whitelist" in running.log():
            raise PermanentError("the file is not a video: it is a playlist, or of an unsupported format")
        raise PermanentError(f"the file is truncated, damaged or not a video ({running.first_error()})")


def _parse(lines: Iterable[bytes]) -> tuple[dict[str, str], Int64[np.ndarray, "rows 4"]]:
    header, numbers = {}, array("q")
    for line in lines:
        if line.startswith(b"#"):
            name, _, value = line[1:].decode().partition(":")
            header[name] = value.strip()
            continue
        stream, _, pts, duration, *rest = line.split(b",")
        flags = next((int(item[3:], 16) for item in rest if item.startswith(b" F=")), _KEY)
        numbers.extend((int(stream), int(pts), int(duration), flags))
    return header, np.array(numbers, np.int64).reshape(-1, 4)


def _check_whole(path: Path, listing: _Listing) -> None:
    """Most containers only log that they end early, and ffmpeg then exits as if all was well."""
    cause = listing.find(rf"^\[(?:in#0[^ ]*|{listing.container}[\w,]*) @ \w+\] \[error\] (.*)")
    if (listing.stream(0)[2] & _CORRUPT).any():
        cause = "a packet is incomplete"
    if listing.container == "mpegts" and all(path.stat().st_size % size for size in (188, 192, 204)):
        cause = "it ends inside a packet"
    if cause:
        raise PermanentError(f"the video is truncated or damaged ({cause})")


def _seekable_packets(listing: _Listing) -> Packets | None:
    """The packets, if the file itself gives each a time of its own: that time then names it after any seek."""
    pts, _, flags = listing.stream(0)
    if listing.container not in _STORES_PTS or "Non-monotonic DTS" in listing.log:
        return None
    if _NO_PTS in pts or len(np.unique(pts)) < len(pts) or not (flags & _KEY).any():
        return None
    knows_references = listing.codec in ("h264", "hevc") and "tb 2" in listing.header
    is_reference = np.isin(pts, listing.stream(2)[0]) if knows_references else np.ones(len(pts), bool)
    return Packets(pts, flags & _KEY != 0, is_reference)


def _packets_are_frames(listing: _Listing, packets: Packets) -> bool:
    """Not so if a packet may hold one field or a hidden frame, or if the first ones lack their references."""
    is_interlaced = re.search(r"(top|bottom) (coded )?first", listing.description)
    starts_clean = packets.is_key[0] and packets.pts[0] == packets.pts.min()
    return listing.codec in _ONE_FRAME_A_PACKET and not is_interlaced and bool(starts_clean)


def _steps(pts: Int64[np.ndarray, " frames"], tick: Fraction, may_jump: bool) -> Int64[np.ndarray, " steps"]:
    """Ticks from each frame to the next. Where the clock restarts, as in joined recordings, the usual step."""
    steps = np.diff(pts)
    sound = (steps > 0) & ~(may_jump & (steps * float(tick) > 10))
    usual = np.median(steps[sound]) if sound.any() else max(1, 0.04 / tick)
    return np.where(sound, steps, int(usual))


def _display_size(listing: _Listing) -> tuple[int, int]:
    """The first picture's size after rotation, with its width stretched to make pixels square."""
    width, height = map(int, listing.header["dimensions 1"].split("x"))
    width = max(1, round(width * (Fraction(listing.header["sar 1"]) or 1)))
    if width * height > MAX_PIXELS:
        raise PermanentError(f"frames of {width}x{height} are over the limit of {MAX_PIXELS:,} pixels")
    return width, height
