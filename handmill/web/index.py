"""Every hand of a dataset as a few arrays, so that a filter is a handful of vector operations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.errors import UsageError
from handmill.filtering.thresholds import FILTERS, REASONS
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Split
from handmill.storage.reviews import CORRECTED, PROPAGATED, Review, Verdict, lags, read_reviews
from handmill.storage.schema import OUTCOMES, SCORES, to_numpy
from handmill.storage.tables import read_table

# A text column is held as each value's place in one of these.
REASON = (None, *REASONS)
VERDICT = (None, *get_args(Verdict))
SPLIT = (None, *get_args(Split))
ORIGIN = (None, CORRECTED, PROPAGATED)
_COLUMNS = ["sample_id", "timestamp", "track_id", "is_left", "origin", "reason", *SCORES]


class Index:
    """Rows run through the batches in order. Verdicts are those of reviews/, which the shards may lag."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.batches, table = _read_outcomes(dataset)
        self.sources = [source for batch in self.batches for source in batch.sources if source.found]
        self.source_starts = np.cumsum([0, *(source.found for source in self.sources)])
        self._batch_starts = np.cumsum([0, *(batch.found for batch in self.batches)])
        self.ids = table["sample_id"].combine_chunks()
        self.source = np.repeat(np.arange(len(self.sources), dtype=np.int32), np.diff(self.source_starts))
        self.batch = np.repeat(np.arange(len(self.batches), dtype=np.int32), np.diff(self._batch_starts))
        self.split = np.array([SPLIT.index(source.split) for source in self.sources], np.uint8)[self.source]
        self.timestamp, self.track, self.is_left = (to_numpy(table, name) for name in _COLUMNS[1:4])
        self.scores = {name: to_numpy(table, name) for name in SCORES}
        self.reason, self.origin = _codes(table["reason"], REASON), _codes(table["origin"], ORIGIN)
        self.verdict = np.zeros(len(table), np.uint8)
        self.reviews: dict[str, Review] = {}
        self.note(read_reviews(dataset.folder, (source.id for source in self.sources)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def thresholds(self) -> dict[str, float]:
        """Those of the latest batch that was filtered."""
        recipes = (batch.curated_with or {} for batch in reversed(self.batches))
        found: dict[str, float] = next(
            (recipe["thresholds"] for recipe in recipes if "thresholds" in recipe), {}
        )
        return {each.setting: found[each.setting] for each in FILTERS if each.setting in found}

    def note(self, reviews: Mapping[str, Review]) -> None:
        """Take in these sources' reviews, in place of their earlier ones."""
        before = Review.merged(self.reviews.get(source_id, Review()) for source_id in reviews)
        after = Review.merged(reviews.values())
        self.reviews = self.reviews | dict(reviews)
        origins = {name: each.columns["origin"] for name, each in after.corrections.items()}
        self._assign(self.verdict, VERDICT, dict.fromkeys(before.verdicts) | after.verdicts)
        self._assign(self.origin, ORIGIN, dict.fromkeys(before.corrections) | origins)

    def rows_of(self, sample_ids: Sequence[str]) -> np.ndarray:
        rows, names = self._find(sample_ids)
        found = dict(zip(names, rows, strict=True))
        if missing := [name for name in sample_ids if name not in found]:
            raise UsageError(
                f"the dataset has no hand {missing[0]}; if a run has changed it, reload the page"
            )
        return np.array([found[name] for name in sample_ids], int)

    def ids_of(self, rows: np.ndarray) -> list[str]:
        return list(self.ids.take(rows).to_pylist())

    def track_around(self, row: int, reach: int) -> np.ndarray:
        """The rows of a hand's track in time order, at most `reach` each way."""
        start, stop = self.source_starts[self.source[row] : self.source[row] + 2]
        rows = start + np.flatnonzero(self.track[start:stop] == self.track[row])
        rows = rows[np.argsort(self.timestamp[rows], kind="stable")]
        place = int(np.flatnonzero(rows == row)[0])
        return np.asarray(rows[max(place - reach, 0) : place + reach + 1])

    def by_batch(self, rows: np.ndarray) -> Iterator[tuple[Batch, np.ndarray, list[int]]]:
        """Each batch with its share of the rows, ascending, and their places in its files."""
        for number in np.unique(self.batch[rows]):
            own = np.unique(rows[self.batch[rows] == number])
            yield self.batches[number], own, (own - self._batch_starts[number]).tolist()

    def unsettled(self) -> set[int]:
        """The numbers of the batches whose shards do not follow the reviews yet."""
        return {batch.number for batch in self.batches if lags(batch, self.reviews)}

    def review_of(self, source_ids: Iterable[str]) -> Review:
        return Review.merged(self.reviews[each] for each in source_ids if each in self.reviews)

    def _find(self, sample_ids: Iterable[str]) -> tuple[np.ndarray, list[str]]:
        rows = np.flatnonzero(pc.is_in(self.ids, pa.array(list(sample_ids), pa.string())))
        return rows, self.ids_of(rows)

    def _assign(
        self, codes: np.ndarray, names: tuple[str | None, ...], values: Mapping[str, str | None]
    ) -> None:
        if values:
            rows, sample_ids = self._find(values)
            codes[rows] = [names.index(values[name]) for name in sample_ids]


def _codes(column: pa.ChunkedArray, names: Sequence[str | None]) -> np.ndarray:
    return np.array(pc.index_in(column, pa.array(names)).fill_null(0), np.uint8)


def _read_outcomes(dataset: Dataset) -> tuple[list[Batch], pa.Table]:
    """A batch that a run is still writing is left out."""
    batches = [batch for batch in dataset.ledger.batches if batch.found]
    with ThreadPoolExecutor(2 if dataset.folder.is_local else 16) as pool:
        tables = pool.map(lambda batch: _outcomes(dataset.folder, batch), batches)
        ready = [
            (batch, table) for batch, table in zip(batches, tables, strict=True) if len(table) == batch.found
        ]
    nothing = OUTCOMES.empty_table().select(_COLUMNS)
    return [batch for batch, _ in ready], pa.concat_tables([nothing, *(table for _, table in ready)])


def _outcomes(folder: Folder, batch: Batch) -> pa.Table:
    try:
        return read_table(folder, batch.outcomes, _COLUMNS)
    except (OSError, pa.ArrowInvalid):
        if batch.curated_with is None or batch.outcomes not in batch.sha256:
            return OUTCOMES.empty_table()
        raise UsageError(
            f"{folder.uri}/{batch.outcomes} is missing or damaged; run handmill verify"
        ) from None
