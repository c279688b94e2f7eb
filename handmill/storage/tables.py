"""Parquet files, streamed so that memory does not grow with their size."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from handmill.storage.folder import Folder

# A reader that wants one crop decodes one row group.
ROW_GROUP = 128
_SEARCHED = ["sample_id", "source_id", "frame_index", "is_left", "split"]
_REPEATED = ["source_id", "source_uri", "split", "origin", "reason", "verdict"]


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
