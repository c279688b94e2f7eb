"""The columns of a list that give a part of a video, its focal length and its hands' length."""

import logging
import re
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import ValidationError

from handmill.settings import Measuring, Trimming, explained, seconds

logger = logging.getLogger(__name__)

Times = tuple[float | None, float | None]
"""A row's start and end in seconds, with None for an empty cell."""

_PREFIX, _SECONDS = "(clip|segment|sentence|t|time)?", "(in)?(s|secs?|seconds|hhmmss|mmss)"
_MILLISECONDS = "(in)?(ms|millis|milliseconds)"


def _time_headers(word: str) -> list[str]:
    """Beside `start_time`, a column `start` may count frames."""
    named = f"{_PREFIX}({word})(time(stamp|code)?|realigned)"
    return [f"({named}|{_PREFIX}({word}))({_SECONDS}|{_MILLISECONDS})", named, f"{_PREFIX}({word})"]


# The headers of each column in plain lower-case letters, the surest first.
_HEADERS = {
    "start": _time_headers("start|begin"),
    "end": _time_headers("end|stop"),
    "duration": _time_headers("duration"),
    "focal_px": ["focal(length)?(in)?(px|pixels)", "fx|focal(length)?"],
    "fov_deg": ["(h?fov|fieldofview)(in)?(deg(rees)?)?"],
    "hand_length_mm": ["handlength(in)?(mm)?"],
}
_LEAST_BARE_FOCAL_PX = 100


class Cell(NamedTuple):
    """`name` is the column's own, and `header` the user's."""

    name: str
    header: str
    text: str | None


def find_columns(header: list[str]) -> dict[str, int]:
    """A duration alone is that of the whole video."""
    plain, columns = list(map(_plain, header)), {}
    for name, patterns in _HEADERS.items():
        if places := [at for each in patterns for at, cell in enumerate(plain) if re.fullmatch(each, cell)]:
            columns[name] = places[0]
    if "from" in plain and "to" in plain:
        columns = {"start": plain.index("from"), "end": plain.index("to")} | columns
    if "end" in columns or "start" not in columns:
        columns.pop("duration", None)
    if "start" not in columns and {"startframe", "framestart"} & set(plain):
        logger.warning(
            "A list's frame numbers are not read: give parts in the columns start and end, as times"
        )
    return columns


def read_columns(cells: Iterable[Cell]) -> tuple[tuple[Times, ...], dict[str, float]]:
    """The row's part, if the list has such columns, and its measures. Raises ValueError for a bad cell."""
    values = {cell.name: _number(cell) for cell in cells}
    start, end, duration = (values.get(name) for name in ("start", "end", "duration"))
    end = end if duration is None else round((start or 0) + duration, 6)
    measures = {name: value for name in Measuring.model_fields if (value := values.get(name)) is not None}
    try:
        if values:
            Trimming(start=start, end=end)
            Measuring(**measures)
    except ValidationError as error:
        raise ValueError(explained(error)) from None
    return ((start, end),) if values.keys() & {"start", "end"} else (), measures


def _number(cell: Cell) -> float | None:
    if cell.text is None or (cell.name == "end" and cell.text.lower() in ("inf", "end")):
        return None
    header = _plain(cell.header)
    if cell.name not in Measuring.model_fields:
        return float(seconds(cell.text)) / (1000 if re.search(f"{_MILLISECONDS}$", header) else 1)
    number = (
        re.sub(r" ?(px|mm|°|deg)$", "", cell.text)
        if cell.name != "focal_px"
        else cell.text.removesuffix("px").strip()
    )
    if not re.fullmatch(r"\d+(\.\d*|,(?!\d{3}$)\d+)?([eE][-+]?\d\d?)?", number, re.ASCII):
        raise ValueError(f"{cell.header} is {cell.text[:40]!r}: write a number such as 1234.5")
    value = float(number.replace(",", "."))
    if header in ("focal", "focallength") and value < _LEAST_BARE_FOCAL_PX:
        raise ValueError(
            f"{cell.header} is {cell.text}, which looks like millimetres: give focal_px or fov_deg"
        )
    return value


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())
