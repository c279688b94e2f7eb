"""A Prefect server on loopback: `python -m handmill.flows.server_process PORT ui|api`.

It prints its address when it is ready. It stops, with every record written, when its standard input gives
a line or closes, so it cannot outlive its parent, however that ends.
"""

import gc
import os
import signal
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_USERS_TABLES = {"flow", "block_document", "variable", "automation", "work_pool", "concurrency_limit_v2"}


def main(port: int, has_ui: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the parent has its last states to report first
    if not has_ui:  # it only takes records, and these services are a sixth of its start
        os.environ |= {
            f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in ("TRIGGERS", "DB_VACUUM")
        }
    gc.disable()  # the start makes a million lasting objects, which it would scan again and again
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    listener = socket.create_server(("127.0.0.1", port))
    app = create_app(ephemeral=not has_ui)
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=3)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with _database_setup(get_current_settings().home):
        thread.start()
        while not server.started:
            if not thread.is_alive():
                sys.exit(1)
            time.sleep(0.01)
    gc.freeze()
    gc.enable()
    with suppress(BrokenPipeError):
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdin.readline()
    server.should_exit = True
    thread.join()
    os._exit(0)  # all is written, and taking Prefect's modules apart is slow


@contextmanager
def _database_setup(home: Path) -> Iterator[None]:
    """A first migration that was killed half way cannot go on, so it starts again."""
    home.mkdir(parents=True, exist_ok=True)
    database, unfinished = home / "prefect.db", home / "prefect.db.unfinished"
    with FileLock(home / "handmill.lock"):
        if unfinished.exists() and not _is_in_use(database):
            for suffix in ("", "-wal", "-shm"):
                Path(f"{database}{suffix}").unlink(missing_ok=True)
        if not database.exists():
            unfinished.touch()
        yield
        unfinished.unlink(missing_ok=True)


def _is_in_use(database: Path) -> bool:
    """Prefect itself may have finished it since, and stored the user's work there."""
    with closing(sqlite3.connect(database)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        return any(connection.execute(f"SELECT 1 FROM {name}").fetchone() for name in tables & _USERS_TABLES)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "ui")
