"""A project's SQLite file: each frame's crop, the marks and the latest solution."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Int

from handmill.annotation.depth.crop import Crop, cut
from handmill.annotation.depth.points import Camera, Point
from handmill.annotation.depth.sequence import Depth
from handmill.annotation.depth.similarity import Descriptors, describe
from handmill.errors import UsageError

# Arrays are little-endian float64, the descriptor float16, and the crop a 16-bit PNG of `crop.cut`.
_TABLES = """
CREATE TABLE frames (frame INTEGER PRIMARY KEY, path TEXT NOT NULL, layer INTEGER);
CREATE TABLE hands (
    frame INTEGER PRIMARY KEY, by_person INTEGER NOT NULL, centre BLOB, descriptor BLOB, crop BLOB
);
CREATE TABLE marks (frame INTEGER PRIMARY KEY, marks TEXT NOT NULL);
CREATE TABLE poses (
    frame INTEGER PRIMARY KEY, pose BLOB NOT NULL, uncertainty_mm REAL NOT NULL, fits INTEGER NOT NULL
);
CREATE TABLE shape (
    solved_for TEXT NOT NULL, betas BLOB NOT NULL, joints_mm BLOB NOT NULL, skin_mm BLOB NOT NULL
);
"""
# The first change adds these. `poses.fits` is an `Outcome`, and `earlier_hands` lets a click be undone.
LATER_TABLES = (
    "CREATE TABLE basis (frame INTEGER PRIMARY KEY, digest INTEGER NOT NULL)",
    "CREATE TABLE written (dataset TEXT NOT NULL)",
    "CREATE TABLE earlier_hands (frame INTEGER, by_person INTEGER, centre BLOB, descriptor BLOB, crop BLOB)",
)


class DatabaseError(UsageError, OSError):
    """The database is damaged, locked or on a full disk. The same call may work later."""


@dataclass(frozen=True)
class StoredHand:
    """A frame's crop, ready to be stored. Without a centre, the frame shows no hand."""

    centre: bytes | None = None
    descriptor: bytes | None = None
    png: bytes | None = None

    @classmethod
    def of(cls, depth: Depth, centre: Point | None, K: Camera) -> "StoredHand":
        if centre is None or not (crop := Crop(cut(depth, centre, K), centre, K, False)).cloud.size:
            return cls()
        return cls(
            to_blob(centre), to_blob(describe(crop), "<f2"), cv2.imencode(".png", crop.codes)[1].tobytes()
        )


class Database:
    """The frames, marks and solution. Threads may share it, and other processes may open it too."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._path, self._lock = path, threading.RLock()
        if not (create or path.is_file()):
            raise UsageError(f"{path} is missing")
        self._connection = sqlite3.connect(path, timeout=60, check_same_thread=False)
        if create:
            self._connection.executescript(_TABLES)

    def close(self) -> None:
        self._connection.close()

    def select(self, query: str, *values: Any) -> list[Any]:
        with self.transaction() as connection:
            return connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """One that begins within another is part of it."""
        try:
            with self._lock, nullcontext() if self._connection.in_transaction else self._connection:
                yield self._connection
        except sqlite3.DatabaseError as error:
            raise DatabaseError(f"cannot use {self._path}: {error}") from None

    @contextmanager
    def alone(self) -> Iterator[sqlite3.Connection]:
        """A transaction during which no other process writes, so that what it reads still holds."""
        with self.transaction() as connection:
            if not connection.in_transaction:
                connection.execute("BEGIN IMMEDIATE")
            yield connection

    @property
    def others_changes(self) -> int:
        """A number that changes when another process writes."""
        return int(self.select("PRAGMA data_version")[0][0])

    @property
    def has_later_tables(self) -> bool:
        return bool(self.select("SELECT 1 FROM sqlite_master WHERE name = 'basis'"))

    def save_hands(self, hands: Iterable[tuple[int, StoredHand]], by_person: int | None = None) -> None:
        """`by_person` is the frame on which a person has said where the hand is."""
        rows = ((frame, frame == by_person, hand.centre, hand.descriptor, hand.png) for frame, hand in hands)
        with self.transaction() as connection:
            connection.executemany("REPLACE INTO hands VALUES (?, ?, ?, ?, ?)", rows)

    def hands(self) -> tuple[Int[np.ndarray, " frames"], Descriptors]:
        """The frames that show a hand, and what it looks like."""
        rows = self.select("SELECT frame, descriptor FROM hands WHERE centre IS NOT NULL ORDER BY frame")
        descriptors = np.frombuffer(b"".join(row[1] for row in rows), "<f2").reshape(-1, 512)
        return np.array([row[0] for row in rows], int), descriptors.astype(np.float32)


def to_blob(array: np.ndarray, kind: str = "<f8") -> bytes:
    return np.asarray(array, kind).tobytes()


def from_blob(blob: bytes) -> np.ndarray:
    return np.frombuffer(blob, "<f8").astype(float)
