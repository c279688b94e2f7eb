"""People's work on single hands. It lies apart from all that a run rewrites, in one file a source."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from handmill.storage.folder import Folder
from handmill.storage.layout import PARTS, REVIEWS
from handmill.storage.ledger import Batch
from handmill.storage.records import read_record

Verdict = Literal["accept", "reject"]
# The `origin` of a hand that a person corrected, and of a neighbour to which that spread.
CORRECTED, PROPAGATED = "corrected", "propagated"
_Pixel = Annotated[float, Field(ge=-1e6, le=1e6)]
Pins = dict[Annotated[int, Field(ge=0, le=20)], tuple[_Pixel, _Pixel]]


class Edit(BaseModel):
    """What a person says of one hand. What it leaves unsaid comes from its neighbours' edits.

    `pins` are where joints belong, by their number and in frame pixels. The hand is `flipped` if it is of the
    other side than was detected, and `keeps_side` if of that one. A `detached` hand ignores its neighbours.
    """

    pins: Pins = {}
    flipped: bool = False
    keeps_side: bool = False
    detached: bool = False

    @property
    def has_side(self) -> bool:
        return self.flipped or self.keeps_side

    @property
    def corrects(self) -> bool:
        return bool(self.pins) or self.has_side

    def __bool__(self) -> bool:
        return self.corrects or self.detached


class Earlier(BaseModel):
    """What taking an edit back restores. An accepted hand that a neighbour had moved has its `columns`."""

    verdict: Verdict | None = None
    columns: dict[str, Any] = {}


class Correction(BaseModel):
    """`columns` replace those of the hand's row. A hand that only follows its neighbours has no `edit`."""

    edit: Edit = Edit()
    columns: dict[str, Any]
    earlier: Earlier = Earlier()


class Review(BaseModel):
    """Both are keyed by `sample_id`."""

    verdicts: dict[str, Verdict] = {}
    corrections: dict[str, Correction] = {}

    @classmethod
    def merged(cls, reviews: Iterable["Review"]) -> "Review":
        whole = cls()
        for review in reviews:
            whole.verdicts |= review.verdicts
            whole.corrections |= review.corrections
        return whole

    def edit_of(self, sample_id: str) -> Edit:
        return self.corrections[sample_id].edit if sample_id in self.corrections else Edit()

    def with_verdicts(self, given: Mapping[str, Verdict | None]) -> "Review":
        """A copy. None clears a verdict."""
        verdicts = {name: verdict for name, verdict in {**self.verdicts, **given}.items() if verdict}
        return Review(verdicts=verdicts, corrections=self.corrections)

    @property
    def digest(self) -> str:
        """Ledgers store it, so it stays with the fields of format version 1. The others change no row."""
        fields: dict[str, Any] = {"edit": {"pins": True, "flipped": True}, "columns": True}
        corrections = self.model_dump(include={"corrections": {"__all__": fields}})["corrections"]
        content = [*sorted(self.verdicts.items()), *sorted(corrections.items())]
        return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def review_of(source_ids: Iterable[str], reviews: Mapping[str, Review]) -> Review:
    """The work on all of these sources, from the reviews by source."""
    return Review.merged(reviews[each] for each in source_ids if each in reviews)


def digest_now(folder: Folder, batch: Batch) -> str:
    return review_of(batch.source_ids, read_reviews(folder, batch.source_ids)).digest


def lags(batch: Batch, reviews: Mapping[str, Review]) -> bool:
    """Whether the batch has hands, and its shard does not follow their reviews yet."""
    return bool(batch.found) and batch.reviews_digest != review_of(batch.source_ids, reviews).digest


def review_file(source_id: str) -> str:
    return f"{REVIEWS}/{source_id}.json"


def set_aside_file(source_id: str) -> str:
    """Where format version 1 held a source's reviewed hands, if it was killed while replacing its rows."""
    return f"{PARTS}/reviewed/{source_id}.parquet"


def read_review(folder: Folder, source_id: str) -> Review:
    try:
        return read_record(folder, review_file(source_id), Review)
    except FileNotFoundError:
        return Review()


def read_reviews(folder: Folder, source_ids: Iterable[str] | None = None) -> dict[str, Review]:
    """The reviews of those of the sources, or of all, that have one."""
    names = (entry.base_name for entry in folder.entries(REVIEWS))
    reviewed = {name.removesuffix(".json") for name in names if name.endswith(".json") and name[0] != "."}
    wanted = reviewed if source_ids is None else reviewed.intersection(source_ids)
    return {source: read_review(folder, source) for source in sorted(wanted)}


def write_review(folder: Folder, source_id: str, review: Review) -> None:
    """This needs no claim on the dataset."""
    content = review.model_dump_json().encode()
    try:
        folder.write(review_file(source_id), content)
    except FileNotFoundError:  # a run that has just begun emptied the staging folder
        folder.write(review_file(source_id), content)


def delete_review(folder: Folder, source_id: str) -> None:
    folder.delete(set_aside_file(source_id))
    folder.delete(review_file(source_id))
