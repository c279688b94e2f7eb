"""A batch's sequences and texts, on their way into a labels-only copy and out of it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from handmill.sharing.footage import Footage, nearest, resizing
from handmill.sharing.matching import Match
from handmill.storage.draft import require_sound
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Kind, SourceRecord
from handmill.storage.schema import to_numpy, to_table
from handmill.storage.tables import open_rows, read_schema

# Not the frames, whose features come from the pictures.
MOTION_KINDS: tuple[Kind, ...] = ("sequences", "texts")


@dataclass(frozen=True)
class Copy:
    """Footage that shows what was labelled, `delay_s` later."""

    footage: Footage
    delay_s: float

    @classmethod
    def of(cls, match: Match) -> Self:
        tables = (table.select(["frame_index", "timestamp"]).to_pydict() for table in match.samples.tables())
        then = {index: time_s for table in tables for index, time_s in zip(*table.values(), strict=True)}
        delays_s = [match.footage.timestamps[new] - then[old] for old, new in match.indices.items()]
        return cls(match.footage, float(np.median(delays_s or 0)))

    def fitted(self, rows: pa.Table) -> pa.Table:
        """Rows of a sequence in its pixels, each at its nearest frame."""
        footage, time_s = self.footage, to_numpy(rows, "timestamp") + self.delay_s
        new_from_old = resizing(rows, footage.width, footage.height)
        columns = {
            name: to_numpy(rows, name) * new_from_old.diagonal()[:2] + new_from_old[:2, 2]
            for name in ("joints_2d", "arms_2d")
        }
        columns |= {
            "K": new_from_old @ to_numpy(rows, "K"),
            "width": np.full(len(rows), footage.width),
            "height": np.full(len(rows), footage.height),
            "timestamp": time_s,
            "frame_index": nearest(footage.timestamps, time_s),
        }
        return to_table(rows.schema, columns, base=rows)


def motion_tables(
    folder: Folder, batch: Batch, sources: Iterable[SourceRecord], copies: Mapping[str, Copy] | None = None
) -> Iterator[tuple[Kind, pa.Schema, Iterator[pa.Table]]]:
    """The rows of those of the sources that have sequences, for each file that holds any."""
    wanted, copies = {source.id for source in sources if source.has_sequences}, copies or {}

    def tables(kind: Kind) -> Iterator[pa.Table]:
        with open_rows(folder, batch.file(kind)) as rows:
            for source_id, own in rows.runs("source_id"):
                for table in own.tables() if source_id in wanted else ():
                    yield (
                        copies[source_id].fitted(table)
                        if kind == "sequences" and source_id in copies
                        else table
                    )

    for kind in MOTION_KINDS:
        if wanted and kind in batch.files:
            require_sound(folder, batch, kind)
            yield kind, read_schema(folder, batch.file(kind)), tables(kind)
