"""Reads CSV, JSON and Excel files as rows of text."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Rows = list[tuple[int, list[str]]]
"""Each row's line number, from 1, and its cells."""
Recognise = Callable[[str], str | None]
"""Gives the source that a text names, or None."""

OPEN_QUOTE = "# the end of the table"
MAX_CELLS = 10_000_000

_MAX_UNPACKED_BYTES = 200_000_000
_INVISIBLE = re.compile("[\ufeff\u200b-\u200f\u202a-\u202e\u2060\x1a]")
_QUOTES = "\"'`<>“”‘’"  # noqa: RUF001
_COMMENT_ROW = re.compile(r"#(?!\d|NAME\?|$)")
_HYPERLINK = re.compile(r'=HYPERLINK\(\s*"([^"]+)"\s*[,;)]', re.IGNORECASE)
_LISTS = re.compile(r"entries|videos|items|instances|clips|links|urls|data(base)?|results", re.IGNORECASE)
_EXTRAS = re.compile(r"thumb|licen[cs]e|^(info|meta(data)?|tags|formats)$", re.IGNORECASE)
_SPLIT_KEYS = ("train", "val", "valid", "validation", "dev", "test")


def lines(text: str) -> io.StringIO:
    return io.StringIO(_INVISIBLE.sub("", text), newline=None)


def trim(text: str) -> str:
    return text.strip().strip(_QUOTES).strip()


def csv_rows(text: str, delimiter: str) -> Rows:
    """Rows that are neither empty nor comments. A quote left open gives a last row ending in `OPEN_QUOTE`."""
    reader = csv.reader(lines(f"{text}\n{OPEN_QUOTE}"), delimiter=delimiter, skipinitialspace=True)
    rows, number = [], 1
    try:
        for raw in reader:
            if _has_content(row := [trim(cell) for cell in raw]):
                rows.append((number, row))
            number = reader.line_num + 1
    except csv.Error:  # A cell has outgrown the reader's limit.
        rows.append((number, [OPEN_QUOTE]))
    return rows


def json_rows(text: str, recognise: Recognise) -> Rows:
    """A header of keys, and a row for each record of a JSON or JSON Lines file, numbered in order."""
    records = [record for value in _json_values(text) for record in _records(value, recognise)]
    keys = list(dict.fromkeys(key for record in records for key in record))
    _check_size(len(keys) * len(records))
    rows = [keys, *([record.get(key, "") for key in keys] for record in records)]
    return list(enumerate(rows))


def excel_sheets(path: Path) -> dict[str, Rows]:
    """The visible sheets by name. A cell that is a hyperlink gives its address."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise OverflowError
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it would not save
            values, formulas = (openpyxl.load_workbook(path, data_only=only) for only in (True, False))
    except OverflowError:
        raise ValueError(f"a workbook may unpack to at most {_MAX_UNPACKED_BYTES // 10**6} MB") from None
    except (zipfile.BadZipFile, KeyError, SyntaxError, TypeError):
        raise ValueError("the workbook is damaged or has a password") from None
    shown = (sheet for sheet in values.worksheets if sheet.sheet_state == "visible")
    return {sheet.title: _sheet_rows(sheet, formulas[sheet.title]) for sheet in shown}


def _sheet_rows(values: Any, formulas: Any) -> Rows:
    _check_size(values.max_row * values.max_column)
    rows = ([_cell_text(cell, formulas[cell.coordinate].value) for cell in row] for row in values.iter_rows())
    return [(number, row) for number, row in enumerate(rows, start=1) if _has_content(row)]


def _cell_text(cell: Any, formula: object) -> str:
    if cell.hyperlink and cell.hyperlink.target:
        return _text(cell.hyperlink.target)
    if cell.is_date and re.fullmatch(r"\[?h+\]?:mm", cell.number_format):  # 1:30 as it was typed, not 1:30:00
        return re.sub(r":00$", "", str(cell.value))
    linked = _HYPERLINK.match(str(formula))
    return _text(linked[1] if linked else formula if cell.value is None else cell.value)


def _json_values(text: str) -> Iterator[Any]:
    decoder, start, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while found := start.search(text, end):
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not valid JSON ({error.msg})") from None
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        yield value


def _records(value: Any, recognise: Recognise, is_item: bool = True) -> Iterator[dict[str, str]]:
    """The innermost objects that name a source, each with the other fields of the objects around it.

    An item of a list is a record even if it names none, so that it is reported.
    """
    if isinstance(value, list):
        for item in value:
            yield from _records(item, recognise)
    elif isinstance(value, str):
        yield {"url": _text(value)}
    elif isinstance(value, dict):
        fields = {key: _text(each) for key, each in value.items() if not isinstance(each, list | dict)}
        nested = {key: each for key, each in value.items() if key not in fields}
        if "webpage_url" in value or "ie_key" in value:  # yt-dlp's. Beside a page, `url` is a passing stream.
            fields = {"url": fields.get("webpage_url") or fields.get("url", "")}
        outer = {key: cell for key, cell in fields.items() if not recognise(cell)}
        has_link = len(outer) < len(fields)
        inner = [
            outer | ({"split": key} if key in _SPLIT_KEYS else {}) | record
            for key, each in nested.items()
            if _LISTS.fullmatch(key) or key in _SPLIT_KEYS or not (has_link or _EXTRAS.search(key))
            for record in _records_if_any_source(each, recognise)
        ]
        yield from inner or ([fields] if has_link or is_item else [])


def _records_if_any_source(value: Any, recognise: Recognise) -> list[dict[str, str]]:
    records = list(_records(value, recognise, is_item=False))
    return records if any(recognise(cell) for record in records for cell in record.values()) else []


def _text(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else trim(_INVISIBLE.sub("", f"{value:.0f}" if is_whole else str(value)))


def _has_content(row: list[str]) -> bool:
    return any(row) and not _COMMENT_ROW.match(row[0])


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"a table may have at most {MAX_CELLS:,} cells")
