"""Parquet files, streamed so that memory does not grow with their size."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from handmill.storage.folder import Folder

# A reader that wants one crop decodes one row group.
ROW_GROUP = 128
_SEARCHED = ["sample_id", "source_id", "frame_index", "is_left", "split"]
_REPEATED = ["source_id", "source_uri", "split", "origin", "reason", "verdict", "camera", "focal_origin"]


def write_tables(
    folder: Folder, name: str, schema: pa.Schema, tables: Iterable[pa.Table], row_group: int = ROW_GROUP
) -> None:
    """Write the tables as one file, atomically, in row groups of equal size."""
    with (
        folder.writing(name) as stream,
        pq.ParquetWriter(
            stream, schema, compression="snappy", use_dictionary=_REPEATED, write_statistics=_SEARCHED
        ) as writer,
    ):
        waiting = schema.empty_table()
        for table in tables:
            waiting = pa.concat_tables([waiting, table])
            if whole := len(waiting) // row_group * row_group:
                writer.write_table(waiting.slice(0, whole), row_group)
                waiting = rows_between(waiting, whole, len(waiting))
        if len(waiting):
            writer.write_table(waiting)


def rows_between(table: pa.Table, start: int, stop: int) -> pa.Table:
    """A copy of the rows. From a `slice`, PyArrow 27's `take` and `filter` give other rows' nested arrays."""
    return table.take(np.arange(start, stop))


def runs_of(table: pa.Table, name: str) -> Iterator[tuple[Any, int, int]]:
    """Each stretch of rows with one value in the column: that value, and the stretch's start and stop."""
    runs = pc.run_end_encode(table[name].combine_chunks())
    stops = runs.run_ends.to_pylist()
    return zip(runs.values.to_pylist(), [0, *stops], stops, strict=False)


def row_count(folder: Folder, name: str) -> int | None:
    """None if the file is missing or unreadable."""
    with suppress(OSError, pa.ArrowException), folder.open(name) as file:
        return int(pq.read_metadata(file).num_rows)
    return None


def read_schema(folder: Folder, name: str) -> pa.Schema:
    with folder.open(name) as file:
        return pq.read_schema(file)


def read_table(folder: Folder, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    with folder.open(name) as file:
        return pq.ParquetFile(file).read(columns)


def stream_tables(folder: Folder, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The file's rows, a row group at a time."""
    with folder.open(name) as file:
        parquet = pq.ParquetFile(file)
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, columns, use_threads=False)


def take_rows(
    folder: Folder, name: str, rows: Sequence[int], columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """The given rows, which ascend, reading only the row groups that hold them."""
    with folder.open(name) as file:
        parquet, start = pq.ParquetFile(file), 0
        for group in range(parquet.num_row_groups):
            stop = start + parquet.metadata.row_group(group).num_rows
            if wanted := [row - start for row in rows[bisect_left(rows, start) : bisect_left(rows, stop)]]:
                yield parquet.read_row_group(group, columns, use_threads=False).take(wanted)
            start = stop


@dataclass(frozen=True)
class Span:
    """Consecutive rows of an open file. Only the row groups that are asked for are read."""

    schema: pa.Schema
    start: int
    stop: int
    _bounds: list[int]
    _row_group: Callable[[int, tuple[str, ...] | None], pa.Table]

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, rows: slice) -> "Span":
        own = range(self.start, self.stop)[rows]
        return replace(self, start=own.start, stop=max(own.stop, own.start))

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        bounds = self._bounds
        for group in range(bisect_right(bounds, self.start) - 1, bisect_left(bounds, self.stop)):
            table, first = self._row_group(group, tuple(columns) if columns else None), bounds[group]
            yield rows_between(table, max(self.start - first, 0), min(self.stop - first, len(table)))

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        tables = list(self.tables(columns))
        return (
            pa.concat_tables(tables)
            if tables
            else self.schema.empty_table().select(columns or self.schema.names)
        )

    def runs(self, name: str) -> Iterator[tuple[Any, "Span"]]:
        """Each stretch of rows with one value in the column, and that value."""
        start, pieces = 0, (run for table in self.tables([name]) for run in runs_of(table, name))
        for value, own in groupby(pieces, lambda run: run[0]):
            yield value, self[start : (start := start + sum(stop - first for _, first, stop in own))]


@contextmanager
def open_rows(folder: Folder, name: str) -> Iterator[Span]:
    with folder.open(name) as file:
        parquet = pq.ParquetFile(file)
        sizes = (parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups))
        bounds = list(accumulate(sizes, initial=0))
        row_group = lru_cache(maxsize=2)(
            partial(parquet.read_row_group, use_threads=False)
        )  # photos share one
        yield Span(parquet.schema_arrow, 0, bounds[-1], bounds, row_group)
