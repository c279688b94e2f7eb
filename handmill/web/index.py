"""Every hand of a dataset as a few arrays, so that a filter is a handful of vector operations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.errors import DamageError, UsageError
from handmill.filtering.thresholds import FILTERS, REASON_CODES, VERDICT_CODES
from handmill.storage.dataset import Dataset
from handmill.storage.draft import drafted
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Split
from handmill.storage.reviews import CORRECTED, PROPAGATED, Review, lags, read_reviews, review_of
from handmill.storage.schema import OUTCOMES, SCORES, to_codes, to_numpy
from handmill.storage.tables import read_table
from handmill.web.revisions import revision_of

# A text column is held as each value's place in one of these.
SPLIT = (None, *get_args(Split))
ORIGIN = (None, CORRECTED, PROPAGATED)
_COLUMNS = ["sample_id", "timestamp", "track_id", "is_left", "source_id", "origin", "reason", *SCORES]


class Index:
    """Rows run through the batches in order. Verdicts are those of reviews/, which the shards may lag.

    The `edition` changes with the hands and their filters, but not with people's reviews.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.batches, table = _read_outcomes(dataset)
        self.sources = [source for batch in self.batches for source in batch.sources if source.found]
        self.ids = table["sample_id"].combine_chunks()
        self.source = to_codes(table["source_id"], [source.id for source in self.sources], np.int32)
        self.batch = np.asarray(table["batch"])
        self.source_starts = np.searchsorted(self.source, range(len(self.sources) + 1))
        self._batch_starts = np.searchsorted(self.batch, range(len(self.batches)))
        self.split = np.array([SPLIT.index(source.split) for source in self.sources], np.uint8)[self.source]
        self.timestamp, self.track, self.is_left = (to_numpy(table, name) for name in _COLUMNS[1:4])
        self.scores = {name: to_numpy(table, name) for name in SCORES}
        self.reason, self.origin = to_codes(table["reason"], REASON_CODES), to_codes(table["origin"], ORIGIN)
        self.verdict = np.zeros(len(table), np.uint8)
        self._fits = [
            revision_of(batch.number, [stage.key for stage in batch.stages]) for batch in self.batches
        ]
        self.edition = revision_of(
            self._fits,
            [filter_settings(batch) for batch in self.batches],
            [(source.id, source.state, source.found) for source in self.sources],
        )
        self.reviews: dict[str, Review] = {}
        self.note(read_reviews(dataset.folder, (source.id for source in self.sources)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def thresholds(self) -> dict[str, float]:
        """Those of the latest batch that was filtered."""
        recipes = (filter_settings(batch).get("thresholds") for batch in reversed(self.batches))
        found: dict[str, float] = next(filter(None, recipes), {})
        return {each.setting: found[each.setting] for each in FILTERS if each.setting in found}

    def note(self, reviews: Mapping[str, Review]) -> None:
        """Take in these sources' reviews, in place of their earlier ones."""
        before = Review.merged(self.reviews.get(source_id, Review()) for source_id in reviews)
        after = Review.merged(reviews.values())
        self.reviews = self.reviews | dict(reviews)
        origins = {name: each.columns.get("origin") for name, each in after.corrections.items()}
        self._assign(self.verdict, VERDICT_CODES, dict.fromkeys(before.verdicts) | after.verdicts)
        self._assign(self.origin, ORIGIN, dict.fromkeys(before.corrections) | origins)

    def rows_of(self, sample_ids: Sequence[str]) -> np.ndarray:
        rows, names = self.find(sample_ids)
        found = dict(zip(names, rows, strict=True))
        if missing := [name for name in sample_ids if name not in found]:
            raise UsageError(f"the dataset has no hand {missing[0]}; a run may have replaced it")
        return np.array([found[name] for name in sample_ids], int)

    def ids_of(self, rows: np.ndarray) -> list[str]:
        return list(self.ids.take(rows).to_pylist())

    def review_of(self, rows: np.ndarray) -> Review:
        """The work on the sources of these rows."""
        return review_of((self.sources[number].id for number in np.unique(self.source[rows])), self.reviews)

    def states(self, rows: np.ndarray, review: Review) -> list[dict[str, Any]]:
        """What reviews and runs can change of each hand. `fit` stands for its mesh."""
        states = []
        for row, name in zip(rows, self.ids_of(rows), strict=True):
            fit, verdict, origin = self._fits[self.batch[row]], review.verdicts.get(name), None
            if correction := review.corrections.get(name):
                fit = revision_of(fit, correction.edit, correction.columns)
                origin = correction.columns.get("origin")
            states.append(
                {"sample_id": name, "revision": f"{fit} {verdict}", "fit": fit, "verdict": verdict}
                | {"revised": origin, "reason": REASON_CODES[self.reason[row]]}
            )
        return states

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

    def find(self, sample_ids: Iterable[str]) -> tuple[np.ndarray, list[str]]:
        """The rows of those of the hands that exist, ascending, and their ids."""
        rows = np.flatnonzero(pc.is_in(self.ids, pa.array(list(sample_ids), pa.string())))
        return rows, self.ids_of(rows)

    def _assign(
        self, codes: np.ndarray, names: tuple[str | None, ...], values: Mapping[str, str | None]
    ) -> None:
        if values:
            rows, sample_ids = self.find(values)
            codes[rows] = [names.index(values[name]) for name in sample_ids]


def _read_outcomes(dataset: Dataset) -> tuple[list[Batch], pa.Table]:
    """A batch that a run is still writing is left out."""
    batches = [batch for batch in dataset.ledger.batches if batch.found]
    with ThreadPoolExecutor(2 if dataset.folder.is_local else 16) as pool:
        tables = pool.map(lambda batch: _outcomes(dataset.folder, batch), batches)
        ready = [
            (batch, table) for batch, table in zip(batches, tables, strict=True) if len(table) == batch.found
        ]
    numbered = (
        table.append_column("batch", [np.full(len(table), at, np.int32)])
        for at, (_, table) in enumerate(ready)
    )
    nothing = OUTCOMES.empty_table().select(_COLUMNS).append_column("batch", pa.array([], pa.int32()))
    return [batch for batch, _ in ready], pa.concat_tables([nothing, *numbered])


def _outcomes(folder: Folder, batch: Batch) -> pa.Table:
    try:
        return read_table(folder, name := batch.file("outcomes"), _COLUMNS)
    except (OSError, pa.ArrowInvalid):
        if "outcomes" not in batch.files or batch.number in drafted(folder):
            return OUTCOMES.empty_table()
        raise DamageError(folder.uri, name, "is missing or damaged") from None


def filter_settings(batch: Batch) -> dict[str, Any]:
    return batch.filtered_with.settings if batch.filtered_with else {}
