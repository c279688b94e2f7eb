"""What the dataset browser asks of the server."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field, field_validator
from starlette.routing import Route

from handmill.errors import UsageError
from handmill.filtering.thresholds import FILTERS, REASONS
from handmill.hand.model import HandModel
from handmill.reviewing.corrections import REACH_FRAMES, correct, reach
from handmill.settings import Thresholds
from handmill.storage.reviews import Edit, Review, Verdict
from handmill.web.hands import described, read_hands
from handmill.web.index import Index
from handmill.web.library import Change, Library
from handmill.web.paging import LARGEST_PAGE, Page, Pager
from handmill.web.player import Player
from handmill.web.revisions import Revisions, Write, revision_of, tied, write_route
from handmill.web.search import Query
from handmill.web.server import route

PAGE = "view.html"
_TRACK_REACH = 1500


class One(BaseModel):
    id: str


class Several(BaseModel):
    ids: list[str] = Field(max_length=LARGEST_PAGE)


class Many(BaseModel):
    ids: list[str]


class Verdicts(Write):
    """Null takes a verdict back."""

    verdicts: dict[str, Verdict | None]


class Correcting(One, Write):
    """To undo a correction, give the earlier edit and, in `verdicts`, the hand's earlier verdict."""

    edit: Edit
    verdicts: dict[str, Verdict | None] = {}


class Filtering(Write):
    """Null returns a threshold to the detector's default."""

    thresholds: dict[str, float | None]

    @field_validator("thresholds")
    @classmethod
    def _are_valid(cls, thresholds: dict[str, float | None]) -> dict[str, float | None]:
        Thresholds.model_validate(thresholds)
        return thresholds


class Viewer:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._pager = Pager()
        self._model: HandModel | None = None
        self._notice: str | None = None
        try:
            self._model = library.index.dataset.model
        except UsageError as error:
            self._notice = f"Meshes are not shown, because the dataset's hand model cannot be loaded: {error}"

    def routes(self) -> list[Route]:
        routes = [
            route("/api/dataset", self.dataset),
            route("/api/status", self.status),
            route("/api/search", self.search, Query),
            route("/api/page", self.page, Page),
            route("/api/hands", self.hands, Several),
            route("/api/states", self.states, Many),
            route("/api/track", self.track, One),
            route("/api/preview", self.preview, Correcting),
            write_route("/api/verdicts", self.judge, Verdicts),
            write_route("/api/correction", self.correct, Correcting),
            write_route("/api/thresholds", self.set_thresholds, Filtering),
            *Player(self._library, self._model).routes(),
        ]
        uri = self._library.index.dataset.folder.uri
        return tied(routes, revision_of("dataset", uri), f"the dataset {uri}")

    def dataset(self) -> dict[str, Any]:
        status, search = self.status(), self._library.search
        dataset, thresholds = search.index.dataset, search.index.thresholds
        scores = [
            vars(each)
            | {"low": search.axes[each.score].low, "high": search.axes[each.score].high}
            | {
                "threshold": thresholds.get(each.setting),
                "chosen": dataset.info.settings.get(each.setting),
                "help": Thresholds.model_fields[each.setting].description,
            }
            for each in FILTERS
        ]
        return status | {
            "uri": dataset.folder.uri,
            "found": len(search.index),
            "frames": sum(source.frames for source in dataset.ledger),
            "sequences": sum(source.sequences for source in dataset.ledger if source.has_sequences),
            "faces": dataset.faces.ravel(),
            "reasons": REASONS,
            "revisions": _thresholds_revision(search.index),
            "scores": scores,
            "is_filtered": any(batch.origin == "collect" for batch in search.index.batches),
            "notice": self._notice,
        }

    def status(self) -> dict[str, Any]:
        """The revision is read last, so that it is never older than the news that the shards are settled."""
        library = self._library
        shards = {"is_settled": library.is_settled, "problem": library.problem}
        return shards | {"revision": library.revision, "edition": library.index.edition}

    def search(self, query: Query) -> dict[str, Any]:
        return self._library.search.run(query).summary

    def page(self, page: Page) -> dict[str, Any]:
        return self._pager.page(self._library.search, page)

    def hands(self, wanted: Several) -> list[dict[str, Any]]:
        index = self._library.index
        hands = {
            hand["sample_id"]: hand
            for rows, table in read_hands(index, index.rows_of(wanted.ids))
            for hand in described(index, self._model, rows, table, index.review_of(rows))
        }
        return [hands[name] for name in wanted.ids]

    def states(self, wanted: Many) -> list[dict[str, Any]]:
        """Of those of the hands that still exist."""
        index = self._library.index
        rows, _ = index.find(wanted.ids)
        return index.states(rows, index.review_of(rows))

    def track(self, hand: One) -> list[dict[str, Any]]:
        index = self._library.index
        rows = index.track_around(index.rows_of([hand.id])[0], _TRACK_REACH)
        states = index.states(rows, index.review_of(rows))
        return [state | {"timestamp": index.timestamp[row]} for state, row in zip(states, rows, strict=True)]

    def judge(self, given: Verdicts) -> Revisions:
        def change(index: Index, rows: np.ndarray, reviews: Mapping[str, Review]) -> dict[str, Review]:
            stored = Review.merged(reviews.values())
            given.require_current(
                _revisions(index, rows, stored),
                lambda name: stored.verdicts.get(name) == given.verdicts[name],
            )
            by_source: dict[str, dict[str, Verdict | None]] = {each: {} for each in reviews}
            for name, row in zip(given.verdicts, rows, strict=True):
                by_source[index.sources[index.source[row]].id][name] = given.verdicts[name]
            return {each: review.with_verdicts(by_source[each]) for each, review in reviews.items()}

        return self._revise(list(given.verdicts), change)

    def preview(self, asked: Correcting) -> list[dict[str, Any]]:
        """The hand and its neighbours in the track, as the correction would leave them."""
        index = self._library.index
        rows, track, place = _around(index, asked.id)
        stored, near = index.review_of(rows), reach(track, place)
        hands = described(
            index, self._model, rows[near], track.take(near), self._corrected(track, place, asked, stored)
        )
        before = index.states(rows[near], stored)
        return [
            hand | {"is_changed": hand["fit"] != was["fit"]} for hand, was in zip(hands, before, strict=True)
        ]

    def correct(self, asked: Correcting) -> Revisions:
        def change(index: Index, rows: np.ndarray, reviews: Mapping[str, Review]) -> dict[str, Review]:
            ((source_id, review),) = reviews.items()
            now = _revisions(index, rows, review)
            if not asked.require_current(now, lambda name: review.edit_of(name) == asked.edit):
                return {}
            _, track, place = _around(index, asked.id)
            return {source_id: self._corrected(track, place, asked, review)}

        return self._revise([asked.id], change)

    def set_thresholds(self, asked: Filtering) -> Revisions:
        def check(index: Index) -> None:
            chosen = index.dataset.info.settings
            is_begun = all(chosen.get(name) == value for name, value in asked.thresholds.items())
            asked.require_current(_thresholds_revision(index), lambda _: is_begun)

        self._library.set_thresholds(asked.thresholds, check)
        return _thresholds_revision(self._library.index)

    def _revise(self, sample_ids: Sequence[str], change: Change) -> Revisions:
        """The revisions are those that this write gave, whatever the next one does."""
        revisions: Revisions = {}

        def noted(index: Index, rows: np.ndarray, reviews: Mapping[str, Review]) -> Mapping[str, Review]:
            changed = change(index, rows, reviews)
            revisions.update(_revisions(index, rows, Review.merged({**reviews, **changed}.values())))
            return changed

        self._library.revise(sample_ids, noted)
        return revisions

    def _corrected(self, track: pa.Table, place: int, asked: Correcting, review: Review) -> Review:
        if not self._model or not self.hands(Several(ids=[asked.id]))[0]["can_correct"]:
            raise UsageError("correcting needs the hand's colour picture and the dataset's hand model")
        verdicts = {name: verdict for name, verdict in asked.verdicts.items() if name == asked.id}
        return correct(self._model, track, place, asked.edit, review).with_verdicts(verdicts)


def _around(index: Index, sample_id: str) -> tuple[np.ndarray, pa.Table, int]:
    """The rows that bear on a hand's correction, their table, and the hand's place in it."""
    row = index.rows_of([sample_id])[0]
    rows, track = next(read_hands(index, index.track_around(row, 2 * REACH_FRAMES)))
    return rows, track, int(np.searchsorted(rows, row))


def _revisions(index: Index, rows: np.ndarray, review: Review) -> Revisions:
    return {state["sample_id"]: state["revision"] for state in index.states(rows, review)}


def _thresholds_revision(index: Index) -> Revisions:
    return {"the filter": revision_of(sorted(index.thresholds.items()))}
