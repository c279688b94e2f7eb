"""A Prefect server on loopback: `python -m handmill.launch.server_process PORT ui|api`.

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
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

_SQLITE = "sqlite+aiosqlite:///"


def main(port: int, has_ui: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the parent has its last states to report first
    if not has_ui:  # it only takes records, and these services are a sixth of its start
        os.environ |= {
            f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in ("TRIGGERS", "DB_VACUUM")
        }
    gc.disable()  # the start makes a million lasting objects, which it would scan again and again
    import uvicorn
    from prefect.server.api.server import create_app

    listener = socket.create_server(("127.0.0.1", port))
    app = create_app(ephemeral=not has_ui)
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=3)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    _create_database()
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


def _create_database() -> None:
    """A first migration that is killed half way cannot go on, so it works on a file of its own."""
    import anyio
    from prefect.server.database import alembic_commands, configurations, dependencies
    from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL, get_current_settings

    database = get_current_settings().home / "prefect.db"
    if database.exists() or PREFECT_API_DATABASE_CONNECTION_URL.value() != f"{_SQLITE}{database}":
        return
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name("handmill.lock")), TemporaryDirectory(dir=database.parent) as scratch:
        migrated, whole = Path(scratch, "migrated.db"), Path(scratch, "whole.db")
        with dependencies.temporary_database_config(
            configurations.AioSqliteConfiguration(f"{_SQLITE}{migrated}")
        ):
            anyio.run(lambda: anyio.to_thread.run_sync(alembic_commands.alembic_upgrade))
        with closing(sqlite3.connect(migrated)) as connection:
            connection.execute("VACUUM INTO ?", [str(whole)])
        if not database.exists():
            whole.rename(database)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "ui")
