"""A Prefect server for users who have none, with Prefect's usual database.

It lives on a thread of this process: that starts in a fraction of the time of a second interpreter, and
leaves no orphan.
"""

import gc
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path

from filelock import FileLock
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from handmill.errors import UsageError
from handmill.media.sources import redact


@contextmanager
def prefect_server() -> Iterator[None]:
    """Report to the configured server or, without one, to a temporary one whose records last."""
    if url := get_current_settings().api.url:
        require_server(url)
        yield
    else:
        with own_server(port=0, has_ui=False):
            yield


def require_server(url: str) -> None:
    if get_client(sync_client=True).api_healthcheck() is not None:
        raise UsageError(f"no Prefect server answers at {redact(url)}: start it, or unset PREFECT_API_URL")


@contextmanager
def own_server(port: int, has_ui: bool) -> Iterator[str]:
    """Serve on loopback and report there. Yields the server's address."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with listener, temporary_settings({PREFECT_API_URL: f"{address}/api"}), _serving(listener, has_ui):
        try:
            yield address
        finally:
            APILogWorker.drain_all()
            EventsWorker.drain_all()


@contextmanager
def _serving(listener: socket.socket, has_ui: bool) -> Iterator[None]:
    with _database_setup(), _without_gc():
        import uvicorn
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=not has_ui, ignore_cache=True)
        server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, lifespan="on", timeout_graceful_shutdown=3)
        )
        thread = threading.Thread(target=copy_context().run, args=(server.run, [listener]), daemon=True)
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise UsageError(f"Prefect cannot open its database in {get_current_settings().home}")
            time.sleep(0.01)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def _database_setup() -> Iterator[None]:
    """Around a server's start. A first migration that was killed half way cannot go on, so it is redone."""
    home = Path(get_current_settings().home)
    home.mkdir(parents=True, exist_ok=True)
    unfinished = home / "prefect.db.unfinished"
    with FileLock(home / "handmill.lock"):
        if unfinished.exists():
            for suffix in ("", "-wal", "-shm"):
                (home / f"prefect.db{suffix}").unlink(missing_ok=True)
        if not (home / "prefect.db").exists():
            unfinished.touch()
        yield
        unfinished.unlink(missing_ok=True)


@contextmanager
def _without_gc() -> Iterator[None]:
    """Prefect's start makes a million lasting objects, which the collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
