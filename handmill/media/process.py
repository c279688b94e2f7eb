"""Runs ffmpeg so that it can neither hang a run nor outlive it."""

import errno
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, cast

import ffmpeg
import imageio_ffmpeg

from handmill.errors import SourceError

STALL_S = 60.0
"""An ffmpeg that keeps its caller waiting for this long counts as hung."""

SAME_TIMES = {"fps_mode": "passthrough", "enc_time_base": "filter"}
"""Output options under which no frame is repeated, dropped or retimed."""

FROM_FIRST_KEYFRAME = "noise=amount=0:drop='not(st(0,max(ld(0),key)))'"
"""A packet filter. A recording that begins between keyframes is whole from its first keyframe on."""

# The log lines after which pictures are wrong. Other errors are logged after sound seeks too, and
# an [info] line may quote a title.
DECODER_DAMAGE = re.compile(
    r"^(?!\[info\]).*?(corrupt decoded frame|error while decoding MB|Could not find ref with POC"
    "|Decoding error|Error submitting packet to decoder)",
    re.MULTILINE,
)

_SCRATCH_BYTES = _CHANNEL_BYTES = 1 << 20
_INTERRUPTED = 255
# Formats that hold their own pictures. Playlists (HLS, DASH, concat) would open other files or hosts.
_CONTAINERS = (
    "mov,matroska,mpegts,flv,avi,mpeg,asf,ogg,mxf,nut,ivf,dv,gif,yuv4mpegpipe,h264,hevc,obu,m4v,mpegvideo"
)
_AUDIO_FORMATS = "mp3,aac,flac,wav"
_OPTIONS = ["-nostdin", "-hide_banner", "-nostats", "-loglevel", "level+info", "-filter_threads", "1", "-y"]
_ERROR = re.compile(r"\[(?:error|fatal)\] (.+)")


def open_video(path: Path, stream: int, threads: int = 1, **options: Any) -> Any:
    """A video stream of a local file, counted without cover art, with the file's own timestamps."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise SourceError(f"the video cannot be opened ({error.strerror})") from None
    formats = f"{_CONTAINERS},{_AUDIO_FORMATS}"
    allowed = {"protocol_whitelist": "file", "format_whitelist": formats}
    return ffmpeg.input(f"file:{path}", copyts=None, threads=threads, **allowed, **options)[f"V:{stream}"]


class Ffmpeg:
    """One running ffmpeg. `run` makes it."""

    def __init__(self, graph: Any, log_path: Path) -> None:
        self._log_path = log_path
        self._deadline = float("inf")
        self._hung = False
        self._stopping = threading.Event()
        command = [*_tied_to_parent(), *ffmpeg.compile(graph, [imageio_ffmpeg.get_ffmpeg_exe(), *_OPTIONS])]
        started: Future[subprocess.Popen[bytes]] = Future()
        ours, theirs = _channel()
        self._stdout = os.fdopen(ours, "rb")
        self._guard = threading.Thread(
            target=self._start_and_guard, args=(command, theirs, started), daemon=True
        )
        self._guard.start()
        self._process = started.result()
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._unread_log = log_path.open("rb")

    def read_into(self, buffer: memoryview, extra_s: float = 0.0) -> bool:
        """Fill the buffer from ffmpeg's output; False if the output ends first."""
        with self._watched(extra_s):
            return self._stdout.readinto(buffer) == len(buffer)

    def lines(self) -> Iterator[bytes]:
        """ffmpeg's output, line by line, to its end."""
        while True:
            with self._watched():
                lines = self._stdout.readlines(4096)
            if not lines:
                return
            yield from lines

    def write(self, data: memoryview) -> bool:
        """Feed ffmpeg's input; False if it has stopped reading."""
        with self._watched(), _ignoring_dead_pipe():
            self._stdin.write(data)
            return True
        return False

    def finish(self) -> bool:
        """End ffmpeg's input and wait for it; True if it succeeded."""
        with self._watched():
            with _ignoring_dead_pipe():
                self._stdin.close()
            status = self._process.wait()
        if status < 0:
            why = ", perhaps for lack of memory" if status == -9 else ""
            raise SourceError(f"ffmpeg was killed by signal {-status}{why}")
        if status == _INTERRUPTED:
            raise SourceError("ffmpeg was interrupted")
        if status and (
            lack := re.search("Cannot allocate memory|Resource temporarily unavailable", self.log())
        ):
            raise SourceError(f"ffmpeg ran out of resources ({lack[0]})")
        return status == 0

    def log(self) -> str:
        """What ffmpeg has logged so far; each line names its level in square brackets."""
        _check_room(self._log_path.parent)
        return self._log_path.read_text(encoding="utf-8", errors="replace")

    def new_damage(self) -> str | None:
        """The decoder's first complaint about a picture since the last call."""
        _check_room(self._log_path.parent)
        start = self._unread_log.tell()
        text = self._unread_log.read()
        self._unread_log.seek(start + text.rfind(b"\n") + 1)  # A line in the making is read again.
        found = DECODER_DAMAGE.search(text.decode(errors="replace"))
        return found[1] if found else None

    def first_error(self) -> str:
        found = _ERROR.search(self.log())
        return found[1].strip() if found else "no cause given"

    def stop(self) -> None:
        self._stopping.set()
        self._guard.join()
        self._stdout.close()
        self._unread_log.close()
        with _ignoring_dead_pipe():
            self._stdin.close()

    @contextmanager
    def _watched(self, extra_s: float = 0.0) -> Iterator[None]:
        """Only time spent waiting for ffmpeg counts against it, not time that it waits for the caller."""
        self._deadline = time.monotonic() + STALL_S + extra_s
        try:
            yield
        finally:
            self._deadline = float("inf")
        if self._hung:
            raise SourceError(
                f"ffmpeg hung: it made no progress for {STALL_S + extra_s:.0f} s and was stopped"
            )

    def _start_and_guard(
        self, command: list[str], output: int, started: "Future[subprocess.Popen[bytes]]"
    ) -> None:
        # Linux ties a child to the thread that started it, so that must be a thread that outlives it.
        try:
            with os.fdopen(output, "wb") as stdout, self._log_path.open("wb") as log:
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, stderr=log)
        except OSError as error:
            self._stdout.close()
            started.set_exception(SourceError(f"ffmpeg could not be started: {error}"))
            return
        started.set_result(process)
        while not self._hung and not self._stopping.wait(0.25):
            self._hung = time.monotonic() > self._deadline
        process.kill()
        process.wait()


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for the small files that one ffmpeg reads and writes."""
    _check_room(tempfile.gettempdir())
    with tempfile.TemporaryDirectory(prefix="handmill-ffmpeg-") as folder:
        yield Path(folder)


@contextmanager
def run(graph: Any, folder: Path) -> Iterator[Ffmpeg]:
    """Run an ffmpeg-python graph, logging into `folder`, and kill it when the block ends."""
    process = Ffmpeg(graph, folder / "log")
    try:
        yield process
    finally:
        process.stop()


def _channel() -> tuple[int, int]:
    """The ends to read and to write. On Linux a socket carries pictures for a third of a pipe's cost."""
    if sys.platform != "linux":
        return os.pipe()
    reader, writer = socket.socketpair()
    writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHANNEL_BYTES)
    for end in (reader, writer):
        end.setblocking(True)  # whatever the process's default timeout is
    return reader.detach(), writer.detach()


@contextmanager
def _ignoring_dead_pipe() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not isinstance(error, ConnectionError) and error.errno != errno.EINVAL:  # Windows raises EINVAL.
            raise


def _check_room(folder: str | Path) -> None:
    """On a full disk ffmpeg's reports are lost silently, and a video would be misjudged."""
    if shutil.disk_usage(folder).free < _SCRATCH_BYTES:
        raise SourceError(f"the disk is full ({folder})")


@cache
def _tied_to_parent() -> tuple[str, ...]:
    """A command prefix that makes Linux kill ffmpeg when we die. Elsewhere its next write ends it."""
    prefix = ("setpriv", "--pdeathsig", "KILL")
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return ()
    return prefix
