"""The samples of a dataset or of its labels-only copy, read a source at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from handmill.storage.draft import require_sound
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Kind, SourceRecord
from handmill.storage.schema import HANDS, MESH, SAMPLES, extended, to_numpy, to_table, types_of
from handmill.storage.tables import open_rows, read_schema, rows_between, runs_of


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


def rows_of_source(folder: Folder, batch: Batch, kind: Kind, source: SourceRecord) -> range:
    """Where the source's rows are in one of the batch's files, if it has any there."""
    if kind not in batch.files:
        return range(0)
    with open_rows(folder, batch.file(kind)) as rows:
        spans = (range(own.start, own.stop) for each, own in rows.runs("source_id") if each == source.id)
        return next(spans, range(0))


def hands_schema(folder: Folder, batch: Batch, with_meshes: bool) -> pa.Schema:
    """That of a hands file to make from the batch's shard. Meshes go in if no model gives them."""
    types = types_of(read_schema(folder, batch.file("samples")))
    added = {name: types[name] for stage in batch.stages for name in stage.columns if name in types}
    return extended(HANDS, MESH | added if with_meshes else added)


def as_hands(schema: pa.Schema, samples: pa.Table, **columns: Any) -> pa.Table:
    """The detector's hints stay blank."""
    return to_table(
        schema, {"valid": [True] * len(samples), "detected_left": samples["is_left"]} | columns, samples
    )


def rows(samples: Samples, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each sample's values in the named columns, as arrays. One that a shard is too old for is blank."""
    schema = pa.schema(map(SAMPLES.field, names))
    for stored in samples.tables():
        table = to_table(schema, {}, base=stored)
        for values in zip(*(to_numpy(table, name) for name in names), strict=True):
            yield dict(zip(names, values, strict=True))


def file_stem(sample_id: str) -> str:
    """An id as a name without dots or slashes. Only that of someone else's labels could have any."""
    return quote(sample_id, safe="").replace(".", "%2E")


def by_frame(tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Each frame's index and its hands."""
    pieces = (
        (index, rows_between(table, *span))
        for table in tables
        for index, *span in runs_of(table, "frame_index")
    )
    for index, same_frame in groupby(pieces, lambda piece: piece[0]):
        yield index, pa.concat_tables(table for _, table in same_frame)
