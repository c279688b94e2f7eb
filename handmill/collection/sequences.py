"""Keeping a batch's sequences in line with its hands and with people's reviews."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from handmill.fitting.fast import FastSolver
from handmill.hand.model import HandModel
from handmill.local_paths import key_of
from handmill.reviewing.labels import corrected
from handmill.stages.motion import FollowPeople
from handmill.storage.draft import Draft
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Kind, SourceRecord
from handmill.storage.reviews import Review, read_reviews
from handmill.storage.schema import SEQUENCES, to_table
from handmill.storage.tables import Span, open_rows

D = TypeVar("D", bound=Draft)
log = logging.getLogger(__name__)


def follow_batch(
    folder: Folder, given: D, model: Callable[[], HandModel], check: Callable[[], None] = lambda: None
) -> D:
    """The draft with its sequences. Stored ones stay for as long as all that they follow from does."""
    if not (given.batch.detector and given.batch.followed_with and "frames" in given.batch.files):
        return given
    started, draft, stage = time.perf_counter(), given.copy(), FollowPeople()
    batch, reviews = draft.batch, read_reviews(folder, given.batch.source_ids)
    keys = {each.id: _key(batch, each, reviews.get(each.id, Review())) for each in batch.sources}
    if all(keys[each.id] == each.motion_key for each in batch.sources):
        return given
    solver = FastSolver(model(), given.batch.detector.calibration, "cpu")

    def tables(stack: ExitStack) -> Iterator[pa.Table]:
        frames, hands, stored = (
            _by_source(stack, folder, draft, kind) for kind in ("frames", "hands", "sequences")
        )
        for source in batch.sources:
            if source.motion_key == keys[source.id]:
                yield from stored[source.id].tables() if source.sequences else ()
                continue
            source.motion_key, source.sequences, people = keys[source.id], 0, set()
            if source.state == "done" and source.id in frames:
                reviewed = partial(_reviewed, reviews.get(source.id, Review()))
                for table in stage(source, frames[source.id], hands[source.id], solver, reviewed):
                    check()
                    people.add((table["shot"][0].as_py(), table["person"][0].as_py()))
                    source.sequences = len(people)
                    yield table

    with ExitStack() as stack:
        draft.write(folder, "sequences", SEQUENCES, tables(stack))
    if not (count := sum(source.sequences for source in batch.sources)):
        draft.drop("sequences")
    seconds = batch.seconds["motion"] = time.perf_counter() - started
    log.info("Followed people through %d sequences in %.1f s.", count, seconds)
    return draft


def _key(batch: Batch, source: SourceRecord, review: Review) -> str | None:
    """An accepted hand was in the sequence already. A source that has lost hands keeps what it has."""
    if not source.found or (source.state == "done" and source.cause):
        return source.motion_key
    rejected = {name: verdict for name, verdict in review.verdicts.items() if verdict == "reject"}
    reviews = Review(verdicts=rejected, corrections=review.corrections).digest
    stages = [
        stage.key
        for stage in (*batch.stages, batch.followed_with)
        if stage and stage.name in ("fit", "motion")
    ]
    return key_of(
        repr([stages, reviews, source.state, source.focal_px, source.fov_deg, source.hand_length_mm])
    )


def _by_source(stack: ExitStack, folder: Folder, draft: Draft, kind: Kind) -> dict[str, Span]:
    if kind not in draft.batch.files:
        return {}
    return dict(stack.enter_context(open_rows(folder, draft.checked(folder, kind))).runs("source_id"))


def _reviewed(review: Review, hands: pa.Table) -> pa.Table:
    hands = corrected(hands, review.corrections)
    if not review.verdicts:
        return hands
    stands = [review.verdicts.get(name) != "reject" for name in hands["sample_id"].to_pylist()]
    return to_table(
        hands.schema, {"valid": pc.and_(hands["valid"], pa.array(stands, pa.bool_()))}, base=hands
    )
