"""One writer a dataset, on any file system that lists what was just written.

A writer files a claim and then looks for others. A claim lapses when its process has gone or, seen from
another machine, when it has not been renewed.
"""

import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import psutil
from pydantic import BaseModel

from handmill.errors import UsageError
from handmill.storage.folder import Folder

CLAIMS = "claims"
RENEW_S = 15
LAPSE_S = 120
_REVIEW_TRIES = 1500  # they take longer than a dead machine's claim lasts


class BusyError(UsageError):
    """Another run is writing to the dataset."""


class _Holder(BaseModel):
    host: str
    pid: int
    started: float

    @classmethod
    def of(cls, process: psutil.Process) -> "_Holder":
        started = process.create_time() - psutil.boot_time()
        return cls(host=socket.gethostname(), pid=process.pid, started=started)

    def is_running(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            return abs(_Holder.of(process).started - self.started) < 2 and process.status() != "zombie"
        except psutil.NoSuchProcess:
            return False


@contextmanager
def claim(folder: Folder, room: str = CLAIMS, tries: int = 4) -> Iterator[str]:
    """Be the only writer, or raise BusyError. Yields the claim's file, which exists for that long."""
    name = f"{room}/{uuid.uuid4().hex}.json"
    content = _Holder.of(psutil.Process()).model_dump_json().encode()
    _acquire(folder, name, content, tries)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_S):
            with suppress(OSError):  # the next renewal is soon enough
                if folder.exists(name):
                    folder.write(name, content, durable=False)

    renewal = threading.Thread(target=renew, daemon=True)
    renewal.start()
    try:
        yield name
    finally:
        released.set()
        renewal.join()
        folder.delete(name)


def reviews_lock(folder: Folder) -> AbstractContextManager[str]:
    """Held briefly to save a review, and by a run while it replaces rows that may be under review."""
    return claim(folder, f"{CLAIMS}/reviews", tries=_REVIEW_TRIES)


def _acquire(folder: Folder, name: str, content: bytes, tries: int) -> None:
    for _ in range(tries):  # two that start together both step back, for different times
        with suppress(FileNotFoundError):  # a new holder has just emptied the staging folder
            folder.write(name, content, durable=False)
        if (other := _other_holder(folder, name)) is None and folder.exists(name):
            return
        folder.delete(name)
        time.sleep(random.uniform(0, 0.2))
    holder = f" (process {other.pid} on {other.host})" if other else ""
    raise BusyError(f"another run is writing to {folder.uri}{holder}; try again when it has ended")


def _other_holder(folder: Folder, own: str) -> _Holder | None:
    for entry in folder.entries(room := own.rpartition("/")[0]):
        name = f"{room}/{entry.base_name}"
        if name == own or not re.fullmatch(r"[0-9a-f]{32}\.json", entry.base_name):
            continue
        with suppress(FileNotFoundError, ValueError):  # a crash of the machine may have left it empty
            holder = _Holder.model_validate_json(folder.read(name))
            is_fresh = time.time() - entry.mtime.timestamp() < LAPSE_S
            if holder.is_running() if holder.host == socket.gethostname() else is_fresh:
                return holder
            folder.delete(name)
    return None
