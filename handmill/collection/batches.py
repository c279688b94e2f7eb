"""The batches that a run has to make or to make again, and the stages that each must go through."""

import logging
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, dropwhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handmill.collection.job import Workspace
from handmill.errors import UsageError
from handmill.filtering.thresholds import thresholds_for
from handmill.settings import Settings
from handmill.stages.camera import Lenses
from handmill.stages.detect import TRACKS_A_PART
from handmill.stages.filter import Filter
from handmill.stages.fit import FitHands
from handmill.stages.motion import FollowPeople
from handmill.stages.stage import Declaration, Stage
from handmill.storage.draft import Draft
from handmill.storage.ledger import Batch, Provenance
from handmill.storage.schema import DETECTIONS, FRAMES, TEXTS, extended, to_numpy, to_table
from handmill.storage.tables import rows_between, stream_tables

BATCH_HANDS = 4000
log = logging.getLogger(__name__)


@dataclass
class Pending(Draft):
    """`stages` are still to run: on the files of `detections`, or on the stored hands if there are none.

    With motion, new detections come with files of `frames` and `texts`. `model` is where MANO lies.
    The `spared` sources keep their stored hands.
    """

    detections: list[str] = field(default_factory=list)
    frames: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    spared: list[str] = field(default_factory=list)
    model: Path | None = None
    made_by: list[str] = field(default_factory=list)

    @property
    def refits(self) -> bool:
        """If so, all that followed from an earlier fit goes."""
        return any(isinstance(stage, FitHands) for stage in self.stages)

    @property
    def has_motion(self) -> bool:
        return self.batch.origin == "collect" and bool(self.frames or "frames" in self.batch.files)


@dataclass(frozen=True)
class Recipe:
    """What a run wants of every batch. `added` stages follow the fit, and `renewed` are to be up to date."""

    settings: Settings
    added: Sequence[Stage]
    renewed: frozenset[str] = frozenset()

    def apply(self, pending: Pending) -> bool:
        """Set the stages that the batch lacks, and its filter. Returns whether there is any to run."""
        batch = pending.batch
        ran = {stage.name: stage for stage in batch.stages}
        pending.stages = list(
            dropwhile(lambda each: self._stands(ran.get(each.name), each), self._stages(batch))
        )
        standing = {} if pending.refits else ran
        batch.stages = list((standing | {stage.name: stage.provenance for stage in pending.stages}).values())
        stage = self._filter(batch)
        if is_new := batch.origin == "collect" and not self._stands(batch.filtered_with, stage):
            batch.filtered_with = stage.provenance
        return bool(batch.found) and any([self._follow(pending), is_new, pending.stages])

    def refit(self, pending: Pending, source_ids: Container[str]) -> None:
        """After `apply`: run all stages on these sources, and on the others only if they lack some."""
        if not pending.stages:
            pending.spared = [each for each in pending.batch.source_ids if each not in source_ids]
        pending.batch.stages = []
        self.apply(pending)

    def _follow(self, pending: Pending) -> bool:
        """Returns whether the batch's sequences are to be made anew."""
        batch, stage, pending.model = pending.batch, FollowPeople(), self.settings.model
        if is_new := pending.has_motion and not self._stands(batch.followed_with, stage):
            batch.followed_with = stage.provenance
        return is_new

    def _stages(self, batch: Batch) -> list[Stage]:
        if not batch.detector or batch.origin not in ("collect", "predict"):  # the others come fitted
            return list(self.added)
        needs = self.settings.model_dump(include={"solver", "model", "device"})
        return [FitHands(calibration=batch.detector.calibration, **needs), *self.added]

    def _filter(self, batch: Batch) -> Filter:
        thresholds = thresholds_for(batch.detector, self.settings) if batch.detector else {}
        cap = self.settings.model_dump(include={"max_per_video", "selection", "seed"})
        return Filter(thresholds=thresholds, **cap)

    def _stands(self, then: Provenance | None, stage: Declaration) -> bool:
        """A newer version, or a setting that the stage has gained, replaces stored work only on request."""
        now = stage.provenance
        if then is None:
            return False
        if then.version != now.version and (self.settings.upgrade or now.name in self.renewed):
            return False
        return all(now.settings.get(name) == value for name, value in then.settings.items())


def run_stages(workspace: Workspace, given: Pending) -> Pending:
    """The batch with its new hands, after its stages have taken about 4,000 at a time."""
    pending, started = given.copy(), time.perf_counter()
    batch, folder = pending.batch, workspace.folder
    if not (batch.found and pending.stages):
        return pending
    is_own = pc.field("source_id").isin([source.id for source in batch.sources if source.found])

    def stored(names: list[str]) -> Iterator[pa.Table]:
        return (table.filter(is_own) for name in names for table in stream_tables(folder, name))

    if pending.frames:
        pending.write(folder, "frames", FRAMES, stored(pending.frames))
    if pending.texts:
        pending.write(folder, "texts", TEXTS, stored(pending.texts))
    files = pending.detections or [pending.checked(folder, "hands")]
    frames = [pending.checked(folder, "frames")] if pending.refits and "frames" in batch.files else []
    lenses = Lenses(batch.sources, stored(frames))

    def staged(table: pa.Table) -> pa.Table:
        workspace.check()
        if pending.refits:
            table = lenses(to_table(DETECTIONS, {}, base=table))
        for stage in pending.stages:
            table = _checked(stage, table)
        return table

    def staged_unless_spared(table: pa.Table) -> pa.Table:
        is_spared = np.isin(to_numpy(table, "source_id"), pending.spared)
        schema = reduce(extended, (stage.columns for stage in pending.stages), DETECTIONS)
        tables = [to_table(schema, {}, base=table.filter(is_spared))]
        tables += [] if is_spared.all() else [staged(table.filter(~is_spared))]
        return pa.concat_tables(tables).take(np.argsort(np.argsort(~is_spared, kind="stable")))

    first = next(
        tables := map(staged_unless_spared if pending.spared else staged, _whole_tracks(stored(files)))
    )
    pending.write(folder, "hands", first.schema, pending.labelled(first.schema, chain([first], tables)))
    seconds = batch.seconds["fit"] = time.perf_counter() - started
    names = " and ".join(stage.name for stage in pending.stages)
    log.info(
        "Ran %s on %d hands in %.1f s (%.0f hands/s).", names, batch.found, seconds, batch.found / seconds
    )
    return pending


def _checked(stage: Stage, hands: pa.Table) -> pa.Table:
    try:
        result, schema = stage(hands), extended(hands.schema, stage.columns)
    except Exception as error:
        if not type(stage).__module__.startswith("handmill."):
            error.add_note(f"Mend your stage {stage.name}, or go on without it by --reset stages.")
        raise
    if missing := set(schema.names) - set(result.column_names):
        raise UsageError(f"the stage {stage.name} must give the column {min(missing)}")
    if not result["sample_id"].equals(hands["sample_id"]):
        raise UsageError(f"the stage {stage.name} must give the rows that it takes, in their order")
    return to_table(schema, {}, base=result)


def _whole_tracks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting = None
    for table in tables:
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        if len(waiting) > BATCH_HANDS:
            sources = waiting["source_id"].combine_chunks().dictionary_encode().indices
            parts = np.stack([sources, to_numpy(waiting, "track_id") // TRACKS_A_PART])
            if len(starts := np.flatnonzero(np.diff(parts).any(axis=0)) + 1):
                yield rows_between(waiting, 0, starts[-1])
                waiting = rows_between(waiting, starts[-1], len(waiting))
    if waiting:
        yield waiting
