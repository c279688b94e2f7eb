"""Finds the entries of a link list, be it plain lines or a spreadsheet's table."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

MAX_BYTES = 100_000_000

Entry = tuple[int, str]
"""A line number, from 1, and the text there that should name a source."""
Rows = list[tuple[int, list[str]]]

_END = "# the end of the table"
_INVISIBLE = re.compile("[\ufeff\u200b-\u200f\u202a-\u202e\u2060\x1a]")
_QUOTES = "\"'`<>“”‘’"  # noqa: RUF001
_LINK = re.compile(r"https?://(?:(?![,;|]https?://)[^\s<>\"“”\]]|\](?!\())+", re.IGNORECASE)
_NO_ENTRY = re.compile(r"#|//\s|[-=_*/]*$")
_SPACED_FILE_LINK = re.compile(r"http(?!\S*youtu)\S*/[^/.?\s]* [^/?]{,255}\.\w{3,4}")
_COMMENT_ROW = re.compile(r"#(?!\d|NAME\?|$)")
_LINK_HEADER = re.compile(r"url|link|video|youtube|source|path|file|photo|\bid\b", re.IGNORECASE)
_OTHER_HEADER = re.compile(
    r"thumb|channel|playlist|author|uploader|licen[cs]e|title|note|descr", re.IGNORECASE
)


def read_list(path: Path, recognise: Callable[[str], str | None]) -> list[Entry]:
    """The entries of a list file. `recognise` gives the source that a text names, or None."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"a link list may have at most {MAX_BYTES // 10**6} MB")
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")
    is_table = path.suffix.lower() in (".csv", ".tsv")
    return list(table_entries(text, recognise) if is_table else line_entries(text, recognise))


def line_entries(text: str, recognise: Callable[[str], str | None]) -> Iterator[Entry]:
    """One entry a line. Links may stand among other text, as in a Markdown list or beside a title."""
    for number, raw in enumerate(_lines(text), start=1):
        line = _trim(raw)
        if not _NO_ENTRY.match(line):
            yield from ((number, entry) for entry in _split_line(line, recognise))


def table_entries(text: str, recognise: Callable[[str], str | None]) -> Iterator[Entry]:
    """The cells of the column that holds the links, below its header if it has one."""
    rows = max((_rows(text, delimiter) for delimiter in ",;\t|"), key=lambda rows: _fit(rows, recognise))
    if rows and rows[-1][1][-1].endswith(_END):
        raise ValueError(f"line {rows[-1][0]} opens a quote that is never closed")
    column = _link_column(rows, recognise)
    cells = [(number, row[column] if column < len(row) else "") for number, row in rows]
    first = next(place for place, (_, cell) in enumerate(cells) if recognise(cell))
    headers = [place for place, (_, cell) in enumerate(cells[:first]) if _is_heading(cell)]
    start = next((place for place in reversed(headers) if _LINK_HEADER.search(cells[place][1])), None)
    for place, entry in enumerate(cells):
        is_heading = place in headers if start is None else place <= start or entry[1] == cells[start][1]
        if not is_heading:
            yield entry


def _lines(text: str) -> io.StringIO:
    return io.StringIO(_INVISIBLE.sub("", text), newline=None)


def _trim(text: str) -> str:
    return text.strip().strip(_QUOTES).strip()


def _split_line(line: str, recognise: Callable[[str], str | None]) -> list[str]:
    bare = _trim(re.split(r"\s#", line)[0].strip().rstrip(",;"))
    links = [_without_punctuation(link) for link in _LINK.findall(bare)]
    if len(links) == 1 and _SPACED_FILE_LINK.fullmatch(bare):
        return [bare]
    if links:
        return links
    for whole in (line, bare, re.sub(r"^([-*•]|\d+[.)])\s+", "", bare)):
        if recognise(whole) and not re.match(r"\S*youtu\S*\s", whole):
            return [whole]
    words = [_trim(word) for word in re.split(r"[\s,;]+", bare)]
    if all(map(recognise, words)):
        return words
    # The first word of a missing file's path may happen to be a folder, or look like an id.
    has_title = (recognise(words[0]) or "").startswith("http") and not re.search(r"\.\w{3,4}$", bare)
    return [words[0] if has_title else bare]


def _without_punctuation(link: str) -> str:
    link = link.rstrip(".,;'`’")  # noqa: RUF001
    return link[:-1] if link.endswith(")") and link.count(")") > link.count("(") else link


def _rows(text: str, delimiter: str) -> Rows:
    """Rows that are neither empty nor comments. A quote left open gives a last row that ends in `_END`."""
    reader = csv.reader(_lines(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True)
    rows, number = [], 1
    try:
        for raw in reader:
            row = [_trim(cell) for cell in raw]
            if any(row) and not _COMMENT_ROW.match(row[0]):
                rows.append((number, row))
            number = reader.line_num + 1
    except csv.Error:  # A cell has outgrown the reader's limit.
        rows.append((number, [_END]))
    return rows


def _sources_by_column(rows: Rows, recognise: Callable[[str], str | None]) -> dict[int, list[str]]:
    columns: dict[int, list[str]] = {}
    for _, row in rows[:200]:
        for column, cell in enumerate(row):
            if source := recognise(cell):
                columns.setdefault(column, []).append(source)
    return columns


def _fit(rows: Rows, recognise: Callable[[str], str | None]) -> tuple[int, int, int]:
    """How well a delimiter splits the table: links found, then rows of one width, then fewest stray cuts."""
    widths = Counter(len(row) for _, row in rows)
    width, even_rows = widths.most_common(1)[0] if widths else (0, 0)
    links = max(map(len, _sources_by_column(rows, recognise).values()), default=0)
    return links, even_rows if width > 1 else 0, even_rows


def _is_heading(cell: str) -> bool:
    return not re.search(r"\S/\S|#NAME", cell)


def _link_column(rows: Rows, recognise: Callable[[str], str | None]) -> int:
    columns = _sources_by_column(rows, recognise)
    if not columns:
        raise ValueError("no column holds links, YouTube ids or paths of existing files")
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
