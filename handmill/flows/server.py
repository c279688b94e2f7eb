"""A Prefect server for users who have none, with Prefect's usual database.

Only Prefect's settings are imported up front, so that the server starts while the caller loads the rest.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from handmill.errors import UsageError
from handmill.media.links import redact

SERVER_MODULE = "handmill.flows.server_process"
Steps = Sequence[Callable[[], object]]


@contextmanager
def prefect_server(meanwhile: Steps = ()) -> Iterator[None]:
    """Report to the configured server or, without one, to a temporary one whose records last."""
    if url := get_current_settings().api.url:
        require_server(url)
        yield
    else:
        with own_server(port=0, has_ui=False, meanwhile=meanwhile):
            yield


def require_server(url: str) -> None:
    from prefect import get_client

    if get_client(sync_client=True).api_healthcheck() is not None:
        raise UsageError(f"no Prefect server answers at {redact(url)}: start it, or unset PREFECT_API_URL")


@contextmanager
def own_server(port: int, has_ui: bool, meanwhile: Steps = ()) -> Iterator[str]:
    """Serve on loopback and report there. Yields the address. Takes the steps for as long as it must wait."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    settings = get_current_settings()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", SERVER_MODULE, str(port), "ui" if has_ui else "api"],
        env=os.environ | settings.to_environment_variables(exclude_unset=True),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C is for the run, which must still reach its server
    ) as server:
        if not (address := _address(server, meanwhile)):
            raise UsageError(f"Prefect's server cannot start with its database in {settings.home}")
        with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
            try:
                yield address
            finally:
                _send_records()


def _address(server: subprocess.Popen[str], meanwhile: Steps) -> str:
    lines = (line.strip() for line in server.stdout or () if line.startswith("http://127.0.0.1:"))
    with ThreadPoolExecutor(1) as reader:
        address = reader.submit(next, lines, "")
        for step in meanwhile:
            if not address.done():
                step()
        return address.result()


def _send_records() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all()
    EventsWorker.drain_all()
