"""An HTTP server for a folder, on 127.0.0.1, with scripted faults.

with serve(folder) as server:
    server.fail("a.mp4", 429, times=2)
    ...server.url("a.mp4")...
    assert server.requests["a.mp4"] == 3
"""

import math
import mimetypes
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

_TYPES = {".m3u8": "application/vnd.apple.mpegurl", ".ts": "video/mp2t", ".mkv": "video/x-matroska"}


class Server(ThreadingHTTPServer):
    """`requests` counts requests by file name, and `headers` has the last request's headers for each.

    `retry_after`, if set, is sent with every scripted status.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = Path(folder)
        self.requests = Counter()
        self.headers = {}
        self.retry_after = None
        self.closing = threading.Event()
        self._faults = {}
        self._lock = threading.Lock()

    def url(self, name=""):
        return f"http://127.0.0.1:{self.server_port}/{quote(str(name))}"

    def fail(self, name, fault, times=math.inf):
        """Answer the next requests for a file with a fault.

        A fault is an HTTP status, "cut" (hang up at the file's middle) or "stall" (go silent there).
        """
        self._faults[name] = (fault, times)

    def heal(self):
        self._faults.clear()

    def take_fault(self, name, headers):
        with self._lock:
            self.requests[name] += 1
            self.headers[name] = headers
            fault, times = self._faults.get(name, (None, 0))
            self._faults[name] = (fault, times - 1)
            return fault if times > 0 else None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = unquote(urlsplit(self.path).path.partition(";")[0]).lstrip("/")
        fault = self.server.take_fault(name, self.headers)
        path = self.server.folder / name
        if isinstance(fault, int):
            self._refuse(fault)
        elif ".." in Path(name).parts or not path.is_file():
            self.send_error(404)
        else:
            with suppress(ConnectionError):
                self._send(path, fault)

    do_HEAD = do_GET

    def _refuse(self, status):
        self.send_response(status)
        if self.server.retry_after is not None:
            self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _send(self, path, fault):
        size = path.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        if asked and start >= size:
            return self.send_error(416)
        self.send_response(206 if asked else 200)
        self.send_header(
            "Content-Type", _TYPES.get(path.suffix) or mimetypes.guess_type(path)[0] or "video/mp4"
        )
        self.send_header("Content-Length", str(end - start))
        self.send_header("Accept-Ranges", "bytes")
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        count = (min(end, size // 2) if fault else end) - start
        if self.command == "GET" and count > 0:
            with path.open("rb") as file:
                self.connection.sendfile(file, start, count)
        if fault == "stall":
            self.server.closing.wait()

    def log_message(self, *args):
        pass


@contextmanager
def serve(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
