"""Which hands a filter selects, in which order, and their funnel and histograms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from handmill.filtering.thresholds import (
    FILTERS,
    NOT_FITTED,
    OVER_CAP,
    REASON_CODES,
    REASONS,
    VERDICT_CODES,
    WITHHELD,
    after_review,
    first_failed,
)
from handmill.storage.ledger import Split
from handmill.storage.schema import SCORES
from handmill.web.index import SPLIT, Index, filter_settings

BINS = 32
_SOURCES_LISTED = 200
_CHOICES = {
    "outcome": ("all", "kept", "dropped", "lost", "gained", *REASONS),
    "sort": ("source", "random", *SCORES),
    "ranges": tuple(SCORES),
    "thresholds": tuple(each.setting for each in FILTERS),
}


class Query(BaseModel):
    """`thresholds` are previewed in place of the dataset's; `lost` and `gained` are the hands they change."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    source: str | None = None
    title: str = Field(default="", max_length=500)
    side: Literal["left", "right"] | None = None
    split: Split | None = None
    review: Literal["none", "accept", "reject", "corrected"] | None = None
    outcome: str = "kept"
    ranges: dict[str, tuple[float | None, float | None]] = {}
    thresholds: dict[str, float] = {}
    sort: str = "source"
    descending: bool = False

    @field_validator(*_CHOICES)
    @classmethod
    def _is_known(cls, value: str | dict[str, Any], field: Any) -> Any:
        if not set([value] if isinstance(value, str) else value) <= set(
            choices := _CHOICES[field.field_name]
        ):
            raise ValueError(f"use {', '.join(choices)}")
        return value


class Selection(NamedTuple):
    """`causes` are those of all rows."""

    rows: np.ndarray
    causes: np.ndarray
    summary: dict[str, Any]


@dataclass(frozen=True)
class Axis:
    """A score's histogram. The outer bins also hold what lies beyond them, and bin BINS what has no score."""

    low: float
    high: float
    bins: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, threshold: float | None) -> "Axis":
        some = scores[:: len(scores) // 20_000 + 1]
        some = some[np.isfinite(some)]
        least, low, high, most = np.percentile(some if len(some) else [0, 1], [0, 2, 98, 100]).tolist()
        low, high = max(least, low - (high - low) / 4), min(most, high + (high - low) / 4)
        if threshold is not None:  # show it, unless it is so far out that the scores would shrink to a line
            span = high - low or abs(threshold - low)
            low, high = max(min(low, threshold), low - span), min(max(high, threshold), high + span)
        step = 10 ** np.floor(np.log10((high - low) or 1) - 1)
        low, high = float(np.floor(low / step) * step), float((np.floor(high / step) + 1) * step)
        bins = np.clip((scores - np.float32(low)) * np.float32(BINS / (high - low)), 0, BINS - 1)
        return cls(round(low, 9), round(high, 9), np.where(np.isnan(bins), BINS, bins).astype(np.uint8))


class Search:
    def __init__(self, index: Index) -> None:
        self.index = index
        thresholds = index.thresholds
        self.axes = {
            each.score: Axis.of(index.scores[each.score], thresholds.get(each.setting)) for each in FILTERS
        }

    def run(self, query: Query) -> Selection:
        """Each part of the summary ignores the filter that it offers."""
        index, now = self.index, self._causes({})
        causes = self._causes(query.thresholds) if query.thresholds else now
        kept = causes == 0
        groups = {"all": True, "kept": kept, "dropped": ~kept}
        groups |= {"lost": (now == 0) & ~kept, "gained": (now != 0) & kept}
        in_outcome = (
            causes == REASON_CODES.index(query.outcome) if query.outcome in REASONS else groups[query.outcome]
        )
        in_traits, in_ranges = self._has_traits(query), self._in_ranges(query)
        titled = np.array([query.title.casefold() in title for title in self._titles], bool)
        chosen = titled if query.source is None else self._source_ids == query.source
        scope = in_traits & chosen[index.source]
        counted = scope & in_ranges
        rows = np.flatnonzero(counted & in_outcome)
        funnel = np.bincount(causes[counted], minlength=len(REASON_CODES))
        summary = {
            "count": len(rows),
            "funnel": dict(zip(("kept", *REASONS), funnel, strict=True)),
            "lost": np.count_nonzero(groups["lost"] & counted),
            "gained": np.count_nonzero(groups["gained"] & counted),
            "histograms": {name: _histogram(axis, scope, kept) for name, axis in self.axes.items()},
            **self._sources(in_traits & in_ranges & in_outcome, titled, chosen),
        }
        return Selection(rows, causes, summary)

    def _causes(self, thresholds: dict[str, float]) -> np.ndarray:
        """Why each hand is dropped, as its place in REASON_CODES; 0 if it is kept."""
        reasons = self._previewed(thresholds) if thresholds else self.index.reason
        has_fit = (reasons != REASON_CODES.index(NOT_FITTED)) | (self.index.origin != 0)
        return after_review(reasons, self.index.verdict, has_fit)

    def _previewed(self, changes: dict[str, float]) -> np.ndarray:
        index = self.index
        has_fit = index.reason != REASON_CODES.index(NOT_FITTED)
        reasons = index.reason.copy()
        own = [filter_settings(batch).get("thresholds", {}) for batch in index.batches]
        for thresholds in {str(each): each for each in own}.values():  # each detector has its defaults
            failed = first_failed(index.scores | {"valid": has_fit}, thresholds | changes)
            np.copyto(reasons, failed, where=np.array([each == thresholds for each in own])[index.batch])
        caps = np.array([filter_settings(batch).get("max_per_video") or 0 for batch in index.batches], int)
        is_fixed = (caps == 0)[index.batch] | ~has_fit | (index.reason >= REASON_CODES.index(WITHHELD[0]))
        reasons[is_fixed] = index.reason[is_fixed]
        # A run would choose afresh within the cap. Here the present choice stays and is topped up.
        starts, passing = index.source_starts[:-1], (reasons == 0) & ~is_fixed
        spare = passing & (index.reason != 0)
        room = caps[index.batch[starts]] - np.bincount(index.source[passing & ~spare], minlength=len(starts))
        before = np.cumsum(spare) - spare
        reasons[spare & (before >= (before[starts] + room)[index.source])] = REASON_CODES.index(OVER_CAP)
        return reasons

    def _has_traits(self, query: Query) -> np.ndarray:
        index = self.index
        mask = np.ones(len(index), bool)
        if query.side:
            mask &= index.is_left == (query.side == "left")
        if query.split:
            mask &= index.split == SPLIT.index(query.split)
        if query.review == "corrected":
            mask &= index.origin != 0
        elif query.review:
            mask &= index.verdict == VERDICT_CODES.index(None if query.review == "none" else query.review)
        return mask

    def _in_ranges(self, query: Query) -> np.ndarray:
        mask = np.ones(len(self.index), bool)
        for name, (low, high) in query.ranges.items():
            scores = self.index.scores[name]
            mask &= scores >= (-np.inf if low is None else low)
            mask &= scores <= (np.inf if high is None else high)
        return mask

    def in_order(self, rows: np.ndarray, query: Query) -> np.ndarray:
        return np.asarray(rows[np.argsort(self.ranks(rows, query))])

    def ranks(self, rows: np.ndarray, query: Query) -> np.ndarray:
        """Numbers that sort the rows. No two are equal, so any selection has its rows in the same order."""
        if query.sort == "source":
            return -rows if query.descending else rows
        scores = self._shuffle[rows] if query.sort == "random" else self.index.scores[query.sort][rows]
        keys = np.nan_to_num(-scores if query.descending else scores, nan=np.inf).astype(np.float32)
        bits = keys.view(np.int32).astype(np.int64)  # a float's bits sort as it does, but for its sign
        return np.asarray(np.where(bits < 0, -(bits & 0x7FFFFFFF), bits) << 32 | rows)

    def _sources(self, mask: np.ndarray, titled: np.ndarray, chosen: np.ndarray) -> dict[str, Any]:
        """The sources with the most of the hands in `mask`. One that is chosen is always among them."""
        sources = self.index.sources
        counts = np.bincount(self.index.source[mask], minlength=len(sources))
        order = np.argsort(-counts, kind="stable")
        order = order[titled[order]]
        listed = dict.fromkeys([*order[:_SOURCES_LISTED], *np.flatnonzero(chosen)[:1]])
        rows = [
            {"id": sources[at].id, "title": sources[at].title or sources[at].id, "count": counts[at]}
            for at in listed
        ]
        return {"sources": rows, "source_count": len(order)}

    @cached_property
    def _titles(self) -> list[str]:
        return [f"{each.title} {each.id} {each.uploader or ''}".casefold() for each in self.index.sources]

    @cached_property
    def _source_ids(self) -> np.ndarray:
        return np.array([source.id for source in self.index.sources], object)

    @cached_property
    def _shuffle(self) -> np.ndarray:
        return np.random.default_rng(0).random(len(self.index), np.float32)


def _histogram(axis: Axis, scope: np.ndarray, kept: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.bincount((axis.bins * np.uint8(2) + kept)[scope], minlength=2 * BINS + 2).reshape(-1, 2)
    return {"dropped": counts[:BINS, 0], "kept": counts[:BINS, 1]}
