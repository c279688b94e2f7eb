"""Rebuilding what can be rebuilt of a damaged dataset, and setting aside whatever it cannot use."""

import logging
import uuid
from collections.abc import Set
from contextlib import suppress
from pathlib import Path, PurePosixPath

from handmill.collection.curate import filter_batch, settle, write_alone
from handmill.errors import UsageError
from handmill.sharing.card import write_card
from handmill.sharing.shards import as_hands, hands_schema
from handmill.sharing.verify import faces_are_sound, faults_of
from handmill.storage import version1
from handmill.storage.dataset import Dataset
from handmill.storage.draft import Draft
from handmill.storage.folder import Folder
from handmill.storage.layout import DAMAGED, EMPTY_SHARD, FACES
from handmill.storage.ledger import Kind
from handmill.storage.tables import row_count, stream_tables

_IRREPLACEABLE = {"hands", "frames", "texts"}
log = logging.getLogger(__name__)


def repair(location: str | Path) -> None:
    """Finish what is unfinished, and rebuild each faulty file from the others."""
    with Dataset.edit(location, to_repair=True) as dataset:
        folder = dataset.folder
        if not dataset.ledger.shard_hashes and row_count(folder, EMPTY_SHARD) != 0:
            _set_aside(folder, EMPTY_SHARD)
        for batch in dataset.ledger.batches:
            if faults := faults_of(folder, batch):
                for kind in (kind for kind in faults if kind in _IRREPLACEABLE or faults[kind] == "foreign"):
                    _set_aside(folder, batch.file(kind))
                (draft := Draft(batch)).drop("outcomes")
                if "hands" in faults:
                    _salvage(folder, draft, has_shard="samples" in batch.files and "samples" not in faults)
                _mend_motion(draft, faults.keys())
                write_alone(dataset, filter_batch(dataset, draft))
        with suppress(UsageError):  # the model need not be on this machine
            if not faces_are_sound(dataset):
                model = dataset.model
                _set_aside(folder, FACES)
                dataset.write_faces(model)
        version1.migrate(folder, dataset.ledger)
        settle(dataset)
        write_card(dataset)


def _salvage(folder: Folder, draft: Draft, has_shard: bool) -> None:
    """The shard has the kept hands. Only a new detection brings back the others."""
    batch, shard = draft.batch, draft.batch.file("samples")

    if has_shard:
        schema = hands_schema(folder, batch, with_meshes=batch.origin in ("predict", "restore"))
        draft.write(
            folder, "hands", schema, (as_hands(schema, rows) for rows in stream_tables(folder, shard))
        )
    else:
        draft.drop("hands", "samples", "frames")
    for source in batch.sources:
        if source.found and not (has_shard and source.kept == source.found):
            source.found = source.kept = source.kept if has_shard else 0
            source.dropped, source.cause = {}, "some of its hands were lost to damage; collect it again"
            log.warning("%s: %s", source.uri, source.cause)


def _mend_motion(draft: Draft, faulty: Set[Kind]) -> None:
    """Sequences are made again from whole hands and frames. Those come back only with a new detection."""
    draft.drop(*(lost := faulty & {"frames", "texts", "sequences"}))
    for source in draft.batch.sources:
        if "sequences" in lost:
            source.sequences, source.motion_key = 0, None
        if (
            source.found
            and lost
            and not source.cause
            and (lost != {"sequences"} or "frames" not in draft.batch.files)
        ):
            again = "restore it anew" if draft.batch.origin == "restore" else "collect it again"
            source.cause = f"its {' and '.join(sorted(lost))} were lost to damage; {again}"
            log.warning("%s: %s", source.uri, source.cause)


def _set_aside(folder: Folder, name: str) -> None:
    if folder.exists(name):
        path = PurePosixPath(name)
        folder.move(name, aside := f"{DAMAGED}/{path.stem}-{uuid.uuid4().hex[:8]}{path.suffix}")
        log.warning("Moved %s to %s.", name, aside)
