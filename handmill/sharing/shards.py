"""The samples of a dataset or of its labels-only copy, read a source at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handmill.errors import UsageError
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.schema import to_numpy


@dataclass(frozen=True)
class Samples:
    """One source's samples in frame order. Each call of `tables` streams them anew."""

    source: SourceRecord
    tables: Callable[[], Iterator[pa.Table]]


def samples_by_source(folder: Folder, batches: Iterable[Batch]) -> Iterator[Samples]:
    """Each source that has samples. They can be read until the next batch's are asked for."""
    for batch in batches:
        if not (sources := [source for source in batch.sources if source.kept]):
            continue
        if not folder.exists(batch.shard) or folder.sha256(batch.shard) != batch.sha256.get(batch.shard):
            raise UsageError(f"{folder.uri}/{batch.shard} is missing or damaged")
        with folder.open(batch.shard) as file:
            read = _row_reader(pq.ParquetFile(file))
            for source, stop in zip(sources, accumulate(source.kept for source in sources), strict=True):
                yield Samples(source, partial(read, stop - source.kept, stop))


def rows(samples: Samples, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each sample's values in the named columns, as arrays."""
    for table in samples.tables():
        for values in zip(*(to_numpy(table, name) for name in names), strict=True):
            yield dict(zip(names, values, strict=True))


def by_frame(tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Each frame's index and its hands."""
    pieces = (piece for table in tables for piece in _frame_pieces(table))
    for index, same_frame in groupby(pieces, lambda piece: piece[0]):
        yield index, pa.concat_tables(table for _, table in same_frame)


def _frame_pieces(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    indices, starts = np.unique(to_numpy(table, "frame_index"), return_index=True)
    for index, (start, stop) in zip(indices.tolist(), pairwise([*starts, len(table)]), strict=True):
        yield index, table.slice(start, stop - start)


def _row_reader(parquet: pq.ParquetFile) -> Callable[[int, int], Iterator[pa.Table]]:
    sizes = (parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups))
    bounds = list(pairwise(accumulate(sizes, initial=0)))
    row_group = lru_cache(maxsize=2)(parquet.read_row_group)  # a hundred photos share one

    def read(start: int, stop: int) -> Iterator[pa.Table]:
        for group, (first, end) in enumerate(bounds):
            if first < stop and start < end:
                yield row_group(group).slice(0, stop - first).slice(max(start - first, 0))

    return read
