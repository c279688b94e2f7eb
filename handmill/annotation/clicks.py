"""A click that moves a frame's crop, and the way back."""

import zlib

from handmill.annotation.crops import relocate
from handmill.annotation.project import Project
from handmill.errors import UsageError

_MOST_KEPT = 200


def crop_key(project: Project, frame: int) -> int:
    """Stands for where the frame's crop lies, and who put it there."""
    return _key(*project.of_frame(frame, "SELECT by_person, centre FROM hands WHERE frame = ?"))


def move_crop(project: Project, frame: int, pixel: tuple[float, float] | None) -> None:
    _keep_present(project, frame)
    relocate(project, frame, pixel)


def restore_crop(project: Project, frame: int, key: int) -> None:
    """Bring back the crop that had this key. That needs no original frame."""
    with project.for_writing().alone() as connection:
        rows = connection.execute("SELECT * FROM earlier_hands WHERE frame = ? ORDER BY rowid", (frame,))
        if not (row := {_key(*row[1:3]): row for row in rows}.get(key)):
            raise UsageError(f"the earlier crop of frame {frame} is no longer kept: click on the hand again")
        _keep_present(project, frame)
        connection.execute("REPLACE INTO hands VALUES (?, ?, ?, ?, ?)", row)


def _keep_present(project: Project, frame: int) -> None:
    with project.for_writing().transaction() as connection:
        added = connection.execute("INSERT INTO earlier_hands SELECT * FROM hands WHERE frame = ?", (frame,))
        connection.execute("DELETE FROM earlier_hands WHERE rowid <= ? - ?", (added.lastrowid, _MOST_KEPT))


def _key(by_person: int, centre: bytes | None) -> int:
    return zlib.crc32(centre or b"", by_person)
