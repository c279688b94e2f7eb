"""People's verdicts on single hands. They lie apart from all that a run rewrites, in one file a source."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from handmill.storage.folder import Folder

REVIEWS = "reviews"
Verdict = Literal["accept", "reject"]


class Review(BaseModel):
    verdicts: dict[str, Verdict] = {}


def review_file(source_id: str) -> str:
    return f"{REVIEWS}/{source_id}.json"


def read_reviews(folder: Folder, source_ids: Iterable[str] | None = None) -> dict[str, Review]:
    """The reviews of those of the sources, or of all, that have one."""
    names = (entry.base_name for entry in folder.entries(REVIEWS))
    reviewed = {name.removesuffix(".json") for name in names if name.endswith(".json") and name[0] != "."}
    wanted = reviewed if source_ids is None else reviewed.intersection(source_ids)
    return {source: Review.model_validate_json(folder.read(review_file(source))) for source in sorted(wanted)}


def write_review(folder: Folder, source_id: str, review: Review) -> None:
    folder.write(review_file(source_id), review.model_dump_json().encode())
