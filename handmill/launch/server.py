"""A Prefect server for users who have none, with Prefect's usual database.

Prefect is imported inside the functions, so that the server starts while the caller loads it and the rest.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from handmill.errors import UsageError
from handmill.media.links import redact

SERVER_MODULE = "handmill.launch.server_process"
Steps = Sequence[Callable[[], object]]


class _Server:
    """The server's process, which starts at once and is stopped at the latest when this one exits."""

    def __init__(self, port: int, mode: str, settings: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", SERVER_MODULE, str(port), mode],
            env={**os.environ, **settings},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for the run, which must still reach its server
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        )
        atexit.register(self.stop)
        lines = (line.strip() for line in self.process.stdout or () if line.startswith("http://127.0.0.1:"))
        self._address = ThreadPoolExecutor(1).submit(next, lines, "")

    def address(self, meanwhile: Steps = ()) -> str:
        """Wait until it is ready, taking the steps for as long as it is not."""
        for step in meanwhile:
            if not self._address.done():
                step()
        if not (address := self._address.result()):
            raise UsageError("Prefect's server cannot start with the database in its home folder")
        return address

    def stop(self) -> None:
        if self.process.poll() is None:
            self.process.communicate("stop\n")


# A temporary server lasts as long as this process, so that only its first run waits.
_temporary: dict[Path, _Server] = {}
_starting = threading.Lock()


@contextmanager
def prefect_server(meanwhile: Steps = ()) -> Iterator[None]:
    """Report to the configured server or, without one, to a temporary one whose records last."""
    with _starting:
        is_likely_needed = "prefect" not in sys.modules and "PREFECT_API_URL" not in os.environ
        early = _Server(0, "api", {}) if is_likely_needed else None
        from prefect.settings import get_current_settings

        url, home = get_current_settings().api.url, get_current_settings().home
        if url and early:  # a profile names a server after all
            early.process.kill()
        if not url and (home not in _temporary or _temporary[home].process.poll() is not None):
            _temporary[home] = early or _Server(0, "api", _current_settings())
    if url:
        require_server(url)
    with nullcontext() if url else _reporting_to(_temporary[home].address(meanwhile)):
        yield


def require_server(url: str) -> None:
    from httpx import HTTPStatusError
    from prefect import get_client

    client = get_client(sync_client=True)
    if client.api_healthcheck() is not None:
        raise UsageError(f"no Prefect server answers at {redact(url)}: start it, or unset PREFECT_API_URL")
    try:
        client.read_flows(limit=1)  # the health check needs no login
    except HTTPStatusError as error:
        raise UsageError(
            f"{redact(url)} answers with status {error.response.status_code}: "
            "check the address, and PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
        ) from None


@contextmanager
def own_server(port: int, has_ui: bool) -> Iterator[str]:
    """Serve on loopback and report there, for the length of the block. Yields the address."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    server = _Server(port, "ui" if has_ui else "api", _current_settings())
    try:
        with _reporting_to(address := server.address()):
            yield address
    finally:
        server.stop()


def _current_settings() -> dict[str, str]:
    from prefect.settings import get_current_settings

    return get_current_settings().to_environment_variables(exclude_unset=True)


@contextmanager
def _reporting_to(address: str) -> Iterator[None]:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
        try:
            yield
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()
