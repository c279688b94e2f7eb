"""What the dataset browser asks of the server."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from starlette.routing import Route

from handmill.errors import UsageError
from handmill.filtering.thresholds import FILTERS, REASON_CODES, REASONS, VERDICT_CODES
from handmill.hand.model import HandModel
from handmill.settings import Thresholds
from handmill.storage.reviews import Edit, Review, Verdict, review_of
from handmill.web.hands import described, read_hands
from handmill.web.index import ORIGIN, Index
from handmill.web.library import Library
from handmill.web.player import Player
from handmill.web.search import Query, Selection
from handmill.web.server import route

PAGE = "view.html"
_LARGEST_PAGE = 1000
_TRACK_REACH = 1500


class Page(BaseModel):
    """Pages of one `visit` come from one selection, so that reviewing a hand does not shift the rest."""

    query: Query = Query()
    visit: float = 0
    start: int = Field(0, ge=0)
    size: int = Field(60, ge=1, le=_LARGEST_PAGE)


class One(BaseModel):
    id: str


class Several(BaseModel):
    ids: list[str] = Field(max_length=_LARGEST_PAGE)


class Verdicts(BaseModel):
    verdicts: dict[str, Verdict | None]


class Correcting(One):
    """Without `save`, the result is only shown."""

    edit: Edit
    save: bool = False


class Viewer:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._selection = lru_cache(4)(self._select)
        self._model: HandModel | None = None
        self._notice: str | None = None
        try:
            self._model = library.index.dataset.model
        except UsageError as error:
            self._notice = f"Meshes are not shown, because the dataset's hand model cannot be loaded: {error}"

    def routes(self) -> list[Route]:
        return [
            route("/api/dataset", self.dataset),
            route("/api/status", self.status),
            route("/api/search", self.search, Query),
            route("/api/page", self.page, Page),
            route("/api/hands", self.hands, Several),
            route("/api/track", self.track, One),
            route("/api/verdicts", self.judge, Verdicts),
            route("/api/correction", self.correct, Correcting),
            *Player(self._library, self._model).routes(),
        ]

    def dataset(self) -> dict[str, Any]:
        search = self._library.search
        dataset, thresholds = search.index.dataset, search.index.thresholds
        scores = [
            vars(each)
            | {"low": search.axes[each.score].low, "high": search.axes[each.score].high}
            | {
                "threshold": thresholds.get(each.setting),
                "help": Thresholds.model_fields[each.setting].description,
            }
            for each in FILTERS
        ]
        return self.status() | {
            "uri": dataset.folder.uri,
            "found": len(search.index),
            "frames": sum(source.frames for source in dataset.ledger),
            "sequences": sum(source.sequences for source in dataset.ledger if source.has_sequences),
            "faces": dataset.faces.ravel(),
            "reasons": REASONS,
            "scores": scores,
            "is_filtered": any(batch.origin == "collect" for batch in search.index.batches),
            "notice": self._notice,
        }

    def status(self) -> dict[str, Any]:
        library = self._library
        return {"is_settled": library.is_settled, "problem": library.problem, "edition": library.edition}

    def search(self, query: Query) -> dict[str, Any]:
        return self._library.search.run(query).summary

    def page(self, page: Page) -> dict[str, Any]:
        selection = self._selection(page.query.model_dump_json(), page.visit, self._library.edition)
        rows = selection.rows[page.start : page.start + page.size]
        causes = [REASON_CODES[cause] for cause in selection.causes[rows]]
        return selection.summary | {"ids": selection.ids.take(rows).to_pylist(), "causes": causes}

    def hands(self, wanted: Several) -> list[dict[str, Any]]:
        index = self._library.index
        hands = {
            hand["sample_id"]: hand
            for rows, table in read_hands(index, index.rows_of(wanted.ids))
            for hand in described(
                index, self._model, rows, table, review_of(_sources(index, rows), index.reviews)
            )
        }
        return [hands[name] for name in wanted.ids]

    def track(self, hand: One) -> list[dict[str, Any]]:
        index = self._library.index
        rows = index.track_around(index.rows_of([hand.id])[0], _TRACK_REACH)
        return [
            {"sample_id": name, "timestamp": index.timestamp[row], "reason": REASON_CODES[index.reason[row]]}
            | {"verdict": VERDICT_CODES[index.verdict[row]], "origin": ORIGIN[index.origin[row]]}
            for name, row in zip(index.ids_of(rows), rows, strict=True)
        ]

    def judge(self, given: Verdicts) -> dict[str, Verdict | None]:
        """Null takes a verdict back. Returns the verdicts that these replace."""
        index = self._library.index
        by_source = defaultdict(list)
        for name, source_id in zip(
            given.verdicts, _sources(index, index.rows_of(list(given.verdicts))), strict=True
        ):
            by_source[source_id].append(name)
        before: dict[str, Verdict | None] = {}

        def change(source_id: str, review: Review) -> Review:
            for name in by_source[source_id]:
                before[name] = review.verdicts.pop(name, None)
                if verdict := given.verdicts[name]:
                    review.verdicts[name] = verdict
            return review

        self._library.revise(index, by_source, change)
        return before

    def correct(self, asked: Correcting) -> list[dict[str, Any]]:
        """The hand and its neighbours in the track, as the correction leaves them."""
        from handmill.reviewing.corrections import REACH_FRAMES, correct, reach  # loads the solver

        index, model = self._library.index, self._model
        if not model or not self.hands(Several(ids=[asked.id]))[0]["can_correct"]:
            raise UsageError("correcting needs the hand's colour picture and the dataset's hand model")
        row = index.rows_of([asked.id])[0]
        rows, track = next(read_hands(index, index.track_around(row, 2 * REACH_FRAMES)))
        place, source_ids = int(np.searchsorted(rows, row)), _sources(index, rows[:1])
        if asked.save:
            self._library.revise(
                index, source_ids, lambda _, review: correct(model, track, place, asked.edit, review)
            )
            review = review_of(source_ids, self._library.index.reviews)
        else:
            review = correct(model, track, place, asked.edit, review_of(source_ids, index.reviews))
        near = reach(track, place)
        return list(described(index, model, rows[near], track.take(near), review))

    def _select(self, query_json: str, _visit: float, _edition: int) -> Selection:
        search, query = self._library.search, Query.model_validate_json(query_json)
        selection = search.run(query)
        return selection._replace(rows=search.in_order(selection.rows, query))


def _sources(index: Index, rows: np.ndarray) -> list[str]:
    return [index.sources[number].id for number in index.source[rows]]
