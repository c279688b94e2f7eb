"""Pages of a selection, which neither skip nor repeat a hand while the selection changes."""

from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from handmill.filtering.thresholds import REASON_CODES
from handmill.web.search import Query, Search, Selection

LARGEST_PAGE = 1000


class Page(BaseModel):
    """The page that holds the hand which lies `step` places on from `anchor`, or from the first hand.

    Pages of one `visit` come from one selection, so that reviewing a hand does not shift the rest. If that
    is lost, as by a restart, the anchor may be missing from the new one, but still has a place in its order.
    """

    query: Query = Query()
    visit: float = 0
    anchor: str | None = None
    step: int = Field(0, ge=-(2**53), le=2**53)
    size: int = Field(60, ge=1, le=LARGEST_PAGE)


class Pager:
    def __init__(self) -> None:
        self._selections = lru_cache(8)(lambda *_: {})

    def page(self, search: Search, page: Page) -> dict[str, Any]:
        held = self._selections(page.query.model_dump_json(), page.visit, search.index.edition)
        if not held:
            selection = search.run(page.query)
            held["selection"] = selection._replace(rows=search.in_order(selection.rows, page.query))
        selection = held["selection"]
        cursor = max(0, min(_place(search, selection, page), len(selection.rows) - 1))
        start = cursor - cursor % page.size
        rows = selection.rows[start : start + page.size]
        causes = [REASON_CODES[cause] for cause in selection.causes[rows]]
        places = {"start": start, "cursor": cursor, "ids": search.index.ids_of(rows), "causes": causes}
        return selection.summary | places | {"edition": search.index.edition}


def _place(search: Search, selection: Selection, page: Page) -> int:
    """Without its anchor in the dataset, a page starts again from the first hand."""
    if page.anchor is None:
        return page.step
    if not len(found := search.index.find([page.anchor])[0]):
        return 0
    if len(places := np.flatnonzero(selection.rows == found[0])):
        return int(places[0]) + page.step
    before = np.count_nonzero(search.ranks(selection.rows, page.query) < search.ranks(found, page.query))
    return int(before) + page.step - (page.step > 0)
