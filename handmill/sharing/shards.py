"""The samples of a dataset or of its labels-only copy, read a source at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from handmill.storage.draft import require_sound
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.schema import SAMPLES, to_numpy, to_table
from handmill.storage.tables import open_rows, rows_between, runs_of


@dataclass(frozen=True)
class Samples:
    """One source's samples in frame order. Each call of `tables` streams them anew."""

    source: SourceRecord
    tables: Callable[[], Iterator[pa.Table]]


def samples_by_source(folder: Folder, batches: Iterable[Batch]) -> Iterator[Samples]:
    """Each source that has samples. They can be read until the next batch's are asked for."""
    for batch in batches:
        if not (sources := {source.id: source for source in batch.sources if source.kept}):
            continue
        require_sound(folder, batch, "samples")
        with open_rows(folder, batch.file("samples")) as shard:
            for source_id, own in shard.runs("source_id"):
                yield Samples(sources[source_id], own.tables)


def rows(samples: Samples, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each sample's values in the named columns, as arrays. One that a shard is too old for is blank."""
    schema = pa.schema(map(SAMPLES.field, names))
    for stored in samples.tables():
        table = to_table(schema, {}, base=stored)
        for values in zip(*(to_numpy(table, name) for name in names), strict=True):
            yield dict(zip(names, values, strict=True))


def by_frame(tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Each frame's index and its hands."""
    pieces = (
        (index, rows_between(table, *span))
        for table in tables
        for index, *span in runs_of(table, "frame_index")
    )
    for index, same_frame in groupby(pieces, lambda piece: piece[0]):
        yield index, pa.concat_tables(table for _, table in same_frame)
