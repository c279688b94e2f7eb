"""Finds the entries of a link list, be it plain lines or a table."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from handmill.media import tables
from handmill.media.list_columns import Cell, find_columns
from handmill.media.tables import Recognise, Rows, trim

MAX_BYTES = 100_000_000

Split = Literal["train", "val", "test"]

_LINK = re.compile(r"https?://(?:(?![,;|]https?://)[^\s<>\"“”\]]|\](?!\())+", re.IGNORECASE)
_NO_ENTRY = re.compile(r"#|//\s|[-=_*/]*$")
_SPACED_FILE_LINK = re.compile(r"http(?!\S*youtu)\S*/[^/.?\s]* [^/?]{,255}\.\w{3,4}")
_LINK_HEADER = re.compile(r"url|link|video|youtube|source|path|file|photo|\bid\b", re.IGNORECASE)
_OTHER_HEADER = re.compile(
    r"thumb|channel|playlist|author|uploader|licen[cs]e|title|note|descr", re.IGNORECASE
)
# The first of these that heads a column names the groups.
_GROUP_HEADERS = ("group", "signer", "subject", "person", "participant", "performer", "speaker", "actor")
_SPLIT_HEADERS = ("split", "datasplit", "datasetsplit", "subset", "partition")
_SPLITS: dict[Split, str] = {
    "train": "train(ing)?",
    "val": "val(id(ation)?)?|dev(elopment)?",
    "test": "test(ing)?",
}
_NO_VALUE = ("", "-", "n/a", "#n/a", "nan", "null")
_NO_LINKS = "no column holds links, YouTube ids or paths of existing files"
_JSON = re.compile(r'\s*(\{\s*"|\[\s*[{"])')


class Entry(NamedTuple):
    """A text that should name a source, where it stands (such as `line 3`), and what its row says of it."""

    place: str
    text: str
    group: str | None = None
    split: Split | None = None
    cells: tuple[Cell, ...] = ()


def read_list(path: Path, recognise: Recognise) -> list[Entry]:
    """The entries of a list file. Bytes that are not UTF-8 or UTF-16 become U+FFFD."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"a link list may have at most {MAX_BYTES // 10**6} MB")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _workbook_entries(path, recognise)
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    if path.suffix.lower() in (".csv", ".tsv"):
        return list(_table_entries(_csv_rows(text, recognise), recognise, "line"))
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON.match(text):
        return list(_table_entries(tables.json_rows(text, recognise), recognise, "record"))
    return list(line_entries(text, recognise))


def line_entries(text: str, recognise: Recognise) -> Iterator[Entry]:
    """One entry a line. Links may stand among other text, as in a Markdown list or beside a title."""
    for number, raw in enumerate(tables.lines(text), start=1):
        line = trim(raw)
        if not _NO_ENTRY.match(line):
            yield from (Entry(f"line {number}", entry) for entry in _split_line(line, recognise))


def _workbook_entries(path: Path, recognise: Recognise) -> list[Entry]:
    entries: list[Entry] = []
    for name, rows in tables.excel_sheets(path).items():
        if _sources_by_column(rows, recognise):
            entries += _table_entries(rows, recognise, f"sheet {name!r}, row")
    if not entries:
        raise ValueError(_NO_LINKS)
    return entries


def _csv_rows(text: str, recognise: Recognise) -> Rows:
    rows = max((tables.csv_rows(text, mark) for mark in ",;\t|"), key=lambda rows: _fit(rows, recognise))
    if rows and rows[-1][1][-1].endswith(tables.OPEN_QUOTE):
        raise ValueError(f"line {rows[-1][0]} opens a quote that is never closed")
    return rows


def _table_entries(rows: Rows, recognise: Recognise, unit: str) -> Iterator[Entry]:
    """The cells of the column that holds the links, below its header if it has one."""
    column = _link_column(rows, recognise)
    cells = [_cell(row, column) for _, row in rows]
    first = next(place for place, cell in enumerate(cells) if recognise(cell))
    headers = [place for place, cell in enumerate(cells[:first]) if _is_heading(cell)]
    start = next((place for place in reversed(headers) if _LINK_HEADER.search(cells[place])), None)
    header = rows[headers[-1] if start is None else start][1] if headers else []
    groups, splits = _column_headed(header, _GROUP_HEADERS), _column_headed(header, _SPLIT_HEADERS)
    columns = find_columns(header)
    for place, ((number, row), cell) in enumerate(zip(rows, cells, strict=True)):
        is_heading = place in headers if start is None else place <= start or cell == cells[start]
        if not is_heading:
            where = f"{unit} {number}"
            said = tuple(Cell(name, header[at], _value(row, at)) for name, at in columns.items())
            yield Entry(where, cell, _value(row, groups), _split(_value(row, splits), where), said)


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _column_headed(header: list[str], names: tuple[str, ...]) -> int | None:
    """`Signer ID` and `signer_name` count as `signer`."""
    plain = [re.sub(r"[\W_]|(id|name|number|no)\W*$", "", cell.lower()) for cell in header]
    return next((plain.index(name) for name in names if name in plain), None)


def _value(row: list[str], column: int | None) -> str | None:
    cell = "" if column is None else _cell(row, column)
    return None if cell.lower() in _NO_VALUE else cell


def _split(cell: str | None, where: str) -> Split | None:
    if cell is None:
        return None
    for split, spellings in _SPLITS.items():
        if re.fullmatch(spellings, cell, re.IGNORECASE):
            return split
    raise ValueError(f"{where} has the split {cell[:40]!r}: write train, val or test, or leave it empty")


def _split_line(line: str, recognise: Recognise) -> list[str]:
    bare = trim(re.split(r"\s#", line)[0].strip().rstrip(",;"))
    links = [_without_punctuation(link) for link in _LINK.findall(bare)]
    if len(links) == 1 and _SPACED_FILE_LINK.fullmatch(bare):
        return [bare]
    if links:
        return links
    for whole in (line, bare, re.sub(r"^([-*•]|\d+[.)])\s+", "", bare)):
        if recognise(whole) and not re.match(r"\S*youtu\S*\s", whole):
            return [whole]
    words = [trim(word) for word in re.split(r"[\s,;]+", bare)]
    if all(map(recognise, words)):
        return words
    # The first word of a missing file's path may happen to be a folder, or look like an id.
    has_title = (recognise(words[0]) or "").startswith("http") and not re.search(r"\.\w{3,4}$", bare)
    return [words[0] if has_title else bare]


def _without_punctuation(link: str) -> str:
    link = link.rstrip(".,;'`’")  # noqa: RUF001
    return link[:-1] if link.endswith(")") and link.count(")") > link.count("(") else link


def _sources_by_column(rows: Rows, recognise: Recognise) -> dict[int, list[str]]:
    columns: dict[int, list[str]] = {}
    for _, row in rows[:200]:
        for column, cell in enumerate(row):
            if source := recognise(cell):
                columns.setdefault(column, []).append(source)
    return columns


def _fit(rows: Rows, recognise: Recognise) -> tuple[int, int, int]:
    """How well a delimiter splits the table: links found, then rows of one width, then fewest stray cuts."""
    widths = Counter(len(row) for _, row in rows)
    width, even_rows = widths.most_common(1)[0] if widths else (0, 0)
    links = max(map(len, _sources_by_column(rows, recognise).values()), default=0)
    return links, even_rows if width > 1 else 0, even_rows


def _is_heading(cell: str) -> bool:
    return not re.search(r"\S/\S|#NAME", cell)


def _link_column(rows: Rows, recognise: Recognise) -> int:
    columns = _sources_by_column(rows, recognise)
    if not columns:
        raise ValueError(_NO_LINKS)
    first = next(place for place, (_, row) in enumerate(rows) if any(map(recognise, row)))
    header = dict(enumerate(rows[first - 1][1])) if first else {}

    def rank(column: int) -> tuple[bool, bool, bool, bool]:
        name = header.get(column, "")
        is_full = 2 * len(columns[column]) > max(map(len, columns.values()))
        return (
            not _OTHER_HEADER.search(name),
            bool(_LINK_HEADER.search(name)),
            is_full,
            "video" in name.lower(),
        )

    best, *others = sorted(columns, key=lambda column: (rank(column), len(columns[column])), reverse=True)
    for other in others:
        if rank(other) == rank(best) and not set(columns[other]) <= set(columns[best]):
            names = " and ".join(repr(header.get(column, column + 1)) for column in (best, other))
            raise ValueError(
                f"columns {names} both hold links: head the right one 'video', or delete the other"
            )
    return best
