"""Where this user's files lie on this machine.

A path gives away the user's name, so what may be published holds only a key. The path stays in a table in
the user's own state folder.
"""

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

_KEY = re.compile(r"#[0-9a-f]{24}$")
_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:)?(?:[/\\][^\s/\\]+)+[/\\]""")


def key_of(path: Path | str) -> str:
    """Stands for an absolute path, and is the same for the same path."""
    return hashlib.sha256(str(path).encode()).hexdigest()[:24]


def remember(paths: Mapping[str, Path]) -> None:
    with _table() as table:
        table.executemany("REPLACE INTO paths VALUES (?, ?)", [(key, str(paths[key])) for key in paths])


def recall(key: str | None) -> Path | None:
    """The path that was remembered under the key, if something still lies there."""
    with _table() as table:
        found = table.execute("SELECT path FROM paths WHERE key = ?", [key]).fetchone()
    return Path(found[0]) if found and Path(found[0]).exists() else None


def concealed(path: Path) -> str:
    """The path as a setting is stored: its last name, and the key that `revealed` finds it by."""
    remember({key_of(path): path})
    return f"{path.name}#{key_of(path)}"


def revealed(text: str) -> Path | None:
    return recall(text.rpartition("#")[2])


def without_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings as people see them."""
    return {
        name: _KEY.sub("", value) if isinstance(value, str) else value for name, value in settings.items()
    }


def without_folders(message: str, *known: Path) -> str:
    """A message that may be published. The `known` folders, and the home, may have spaces in them."""
    for folder in (*known, Path.home()):
        message = (
            message.replace(f"{folder}{os.sep}", "") if folder.is_absolute() and folder.name else message
        )
    return _FOLDERS.sub("", message)


@contextmanager
def _table() -> Iterator[sqlite3.Connection]:
    """A user whose home cannot be written gets an empty table each time, and so names the files again."""
    database: Path | str = ":memory:"
    with suppress(OSError):
        (file := user_state_path("handmill", ensure_exists=True) / "paths.sqlite").touch()
        database = file
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS paths (key TEXT PRIMARY KEY, path TEXT)")
        yield connection
