"""Asks ffmpeg for a table of a file's packets or frames. The build has no ffprobe."""

import math
import re
from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import ffmpeg
import numpy as np
from jaxtyping import Bool, Int64

from handmill.errors import PermanentError
from handmill.media import process

KEY, CORRUPT, HIDDEN = 1, 2, 4
"""A packet's flags. An edit list hides the packets that it needs only as references."""

ALL, FIRST_PICTURE, REFERENCES, RESETS = range(4)
"""The streams of `list_packets`. The last two are there only for some codecs."""

_MOST_STREAMS = 8
_THUMBNAIL_SHARE = 0.25
_SUBSETS = {
    f"bsf:{REFERENCES}": "filter_units=discard=nonref",
    f"bsf:{RESETS}": "filter_units=pass_types=5|19|20",  # The IDR pictures of H.264 and HEVC.
}


@dataclass(frozen=True)
class Listing:
    """ffmpeg's `framecrc` table, and its log."""

    header: dict[str, str]
    rows: Int64[np.ndarray, "rows 4"]
    """Stream, pts, duration and flags."""
    log: str
    stream: int
    """Which of the file's video streams is listed."""

    def pts(self, stream: int = ALL) -> Int64[np.ndarray, " packets"]:
        return self._column(stream, 1)

    @property
    def durations(self) -> Int64[np.ndarray, " packets"]:
        return self._column(ALL, 2)

    def flagged(self, flag: int) -> Bool[np.ndarray, " packets"]:
        return self._column(ALL, 3) & flag != 0

    @property
    def tick_s(self) -> Fraction:
        return Fraction(self.header[f"tb {ALL}"])

    @property
    def container(self) -> str:
        return self.find(r"^\[info\] Input #0, (\w+)")

    @property
    def description(self) -> str:
        """Such as `h264 (High), yuv420p(tv, bt709, progressive), 1280x720, 30 fps`."""
        return self.descriptions[self.stream]

    @property
    def descriptions(self) -> list[str]:
        """Of all the file's video streams, cover art aside."""
        of_input = re.split(r"^\[info\] (?:Stream mapping:|Output #0)", self.log, flags=re.MULTILINE)[0]
        return re.findall(
            r"^\[info\] +Stream #0:\d+\S*: Video: (?!.*attached pic)(.*)", of_input, re.MULTILINE
        )

    @property
    def is_interlaced(self) -> bool:
        """By the container's word or the first picture's. DV says so only in its pictures."""
        first_picture = self.find(r"^\[info\] +Stream #0:\d+\S*: Video: wrapped_avframe(.*)")
        return bool(re.search(r"(top|bottom) (coded )?first", self.description + first_picture))

    @property
    def pixels(self) -> int:
        return math.prod(map(int, self.header[f"dimensions {ALL}"].split("x")))

    @property
    def codec(self) -> str:
        return re.split(r"\W", self.description)[0]

    def find(self, pattern: str) -> str:
        """The pattern's group where it first matches the log, or nothing."""
        found = re.search(pattern, self.log, re.MULTILINE)
        return found[1] if found else ""

    def _column(self, stream: int, column: int) -> Int64[np.ndarray, " packets"]:
        return self.rows[self.rows[:, 0] == stream, column]


def list_packets(path: Path) -> Listing:
    """The packets of the largest video stream, leaving aside thumbnails, which have far fewer."""
    first = _list_packets(path, 0)
    tables = [first]
    for stream in range(1, min(len(first.descriptions), _MOST_STREAMS)):
        with suppress(PermanentError):
            tables.append(_list_packets(path, stream))
    most = max(len(table.pts()) for table in tables)
    return max(tables, key=lambda table: (len(table.pts()) > max(most * _THUMBNAIL_SHARE, 1), table.pixels))


def _list_packets(path: Path, stream: int) -> Listing:
    """Reads the whole file, but decodes only the stream's first picture."""
    video = process.open_video(path, stream)
    decode_first = {f"c:{FIRST_PICTURE}": "wrapped_avframe", f"filter:{FIRST_PICTURE}": "trim=end_frame=1"}
    options = {"f": "framecrc", "c": "copy", "copyinkf": None, "flush_packets": 0, **decode_first}
    try:
        return _list(ffmpeg.output(*[video] * 4, "pipe:", **options, **_SUBSETS), stream)
    except PermanentError:  # Few codecs have subsets, and asking for the codec first would cost a launch.
        return _list(ffmpeg.output(video, video, "pipe:", **options), stream)


def list_frames(path: Path, stream: int) -> Listing:
    """Decodes every frame. The encoder reports the times: a muxer would mend those that run backwards."""
    report = {"stats_enc_pre": "pipe:1", "stats_enc_pre_fmt": "#tb 0: {tb}\n0,0,{pts},0,"}
    video = process.open_video(path, stream, bsf=process.FROM_FIRST_KEYFRAME)
    return _list(video.output("-", f="null", **process.SAME_TIMES, **report), stream)


def _list(graph: Any, stream: int) -> Listing:
    with process.scratch() as folder, process.run(graph, folder) as running:
        header, rows = _parse(running.lines())
        if running.finish():
            return Listing(header, rows, running.log(), stream)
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
        stream, _, pts, duration, rest = line.split(b",", 4)
        flags = rest.partition(b"F=")[2].partition(b",")[0]
        numbers.extend((int(stream), int(pts), int(duration), int(flags, 16) if flags else KEY))
    return header, np.array(numbers, np.int64).reshape(-1, 4)
