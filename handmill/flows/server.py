"""A Prefect server for users who have none, with Prefect's usual database.

Only Prefect's settings are imported up front, so that the server starts while the caller loads the rest.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from handmill.errors import UsageError
from handmill.media.links import redact

SERVER_MODULE = "handmill.flows.server_process"
Steps = Sequence[Callable[[], object]]


# Temporary servers by Prefect's home. They last as long as this process, so only its first run waits.
_temporary: dict[Path, tuple[subprocess.Popen[str], str]] = {}
_starting = threading.Lock()


@contextmanager
def prefect_server(meanwhile: Steps = ()) -> Iterator[None]:
    """Report to the configured server or, without one, to a temporary one whose records last.

    The steps are taken for as long as there is a start to wait for.
    """
    settings = get_current_settings()
    if settings.api.url:
        require_server(settings.api.url)
        yield
        return
    with _starting:
        if settings.home not in _temporary or _temporary[settings.home][0].poll() is not None:
            _temporary[settings.home] = _start(0, "api", meanwhile)
        _, address = _temporary[settings.home]
    with _reporting_to(address):
        yield


def require_server(url: str) -> None:
    from prefect import get_client

    if get_client(sync_client=True).api_healthcheck() is not None:
        raise UsageError(f"no Prefect server answers at {redact(url)}: start it, or unset PREFECT_API_URL")


@contextmanager
def own_server(port: int, has_ui: bool) -> Iterator[str]:
    """Serve on loopback and report there, for the length of the block. Yields the address."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    server, address = _start(port, "ui" if has_ui else "api", ())
    try:
        with _reporting_to(address):
            yield address
    finally:
        _stop(server)


def _start(port: int, mode: str, meanwhile: Steps) -> tuple[subprocess.Popen[str], str]:
    settings = get_current_settings()
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", SERVER_MODULE, str(port), mode],
        env=os.environ | settings.to_environment_variables(exclude_unset=True),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C is for the run, which must still reach its server
    )
    atexit.register(_stop, server)
    lines = (line.strip() for line in server.stdout or () if line.startswith("http://127.0.0.1:"))
    with ThreadPoolExecutor(1) as reader:
        address = reader.submit(next, lines, "")
        for step in meanwhile:
            if not address.done():
                step()
    if not address.result():
        raise UsageError(f"Prefect's server cannot start with its database in {settings.home}")
    return server, address.result()


def _stop(server: subprocess.Popen[str]) -> None:
    if server.poll() is None:
        server.communicate("stop\n")


@contextmanager
def _reporting_to(address: str) -> Iterator[None]:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
        try:
            yield
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()
