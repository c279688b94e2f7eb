"""The sequences of a dataset or of its labels-only copy, read one at a time."""

from collections.abc import Iterable, Iterator
from collections.abc import Sequence as Names
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.storage.draft import require_sound
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, SourceRecord
from handmill.storage.schema import TEXTS, to_numpy
from handmill.storage.tables import Span, open_rows, runs_of


@dataclass(frozen=True)
class Episode:
    """`rows` are its frames in the sequence. `text` is of the subtitles that overlap it, or else chapters."""

    rows: slice
    start_s: float
    end_s: float
    text: str


@dataclass(frozen=True)
class Sequence:
    """One person in one shot: `frames` rows of the batch's file, from `first_row` on."""

    source: SourceRecord
    shot: int
    person: int
    frames: int
    first_row: int
    folder: Folder = field(repr=False)
    batch: Batch = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.source.id}-{self.shot:04d}-{self.person}"

    @contextmanager
    def opened(self) -> Iterator[Span]:
        with open_rows(self.folder, self.batch.file("sequences")) as rows:
            yield rows[self.first_row : self.first_row + self.frames]

    def tables(self, columns: Names[str] | None = None) -> Iterator[pa.Table]:
        with self.opened() as rows:
            yield from rows.tables(columns)

    def arrays(
        self, start: int = 0, stop: int | None = None, columns: Names[str] | None = None
    ) -> dict[str, np.ndarray]:
        """The columns of some of its frames, or of all."""
        with self.opened() as rows:
            table = rows[start:stop].table(columns)
        return {name: to_numpy(table, name) for name in table.column_names}

    def texts(self) -> pa.Table:
        """The source's subtitles and chapters that overlap it, in order."""
        return self._texts

    def episodes(self) -> list[Episode]:
        numbers, episodes = pa.concat_tables(self.tables(["episode"])), []
        columns = self.texts().to_pydict()
        start_s, end_s = np.array([columns["start_s"], columns["end_s"]], float)
        for number, start, stop in runs_of(numbers, "episode"):
            if number >= 0:
                first_s, last_s = self._time_s[[start, stop - 1]].tolist()
                own = np.flatnonzero((start_s <= last_s) & (end_s > first_s))
                spoken = [row for row in own if columns["kind"][row] == "subtitle"]
                text = " ".join(dict.fromkeys(columns["text"][row] for row in spoken or own))
                episodes.append(Episode(slice(start, stop), first_s, last_s, text))
        return episodes

    @cached_property
    def _time_s(self) -> np.ndarray:
        return self.arrays(columns=["timestamp"])["timestamp"]

    @cached_property
    def _texts(self) -> pa.Table:
        if "texts" not in self.batch.files:
            return TEXTS.empty_table()
        overlaps = (pc.field("start_s") <= self._time_s[-1]) & (pc.field("end_s") > self._time_s[0])
        with open_rows(self.folder, self.batch.file("texts")) as rows:
            return (
                rows.table().filter(overlaps & (pc.field("source_id") == self.source.id)).sort_by("start_s")
            )


def list_sequences(folder: Folder, batches: Iterable[Batch]) -> Iterator[Sequence]:
    """By source, shot and person."""
    for batch in batches:
        if not (sources := {source.id: source for source in batch.sources if source.has_sequences}):
            continue
        for kind in batch.files.keys() & {"sequences", "texts"}:
            require_sound(folder, batch, kind)
        with open_rows(folder, batch.file("sequences")) as rows:
            yield from (
                Sequence(sources[source_id], shot, person, len(own), own.start, folder, batch)
                for source_id, of_source in rows.runs("source_id")
                if source_id in sources
                for shot, of_shot in of_source.runs("shot")
                for person, own in of_shot.runs("person")
            )
