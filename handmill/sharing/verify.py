"""Checking every file of a dataset against its ledger, and rebuilding those that can be."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from handmill.collection.curate import commit, settle, unsettled
from handmill.errors import UsageError
from handmill.sharing.card import write_card
from handmill.storage.dataset import EMPTY_SHARD, FACES, SHARDS, Dataset
from handmill.storage.draft import Draft, drafted
from handmill.storage.folder import Folder
from handmill.storage.ledger import KINDS, LEDGER, Batch, Kind
from handmill.storage.reviews import REVIEWS, read_review, review_file
from handmill.storage.tables import is_empty_table, read_table

Fault = Literal["missing", "damaged", "foreign", "unfinished"]

_REBUILD = "`handmill verify --repair` rebuilds it"
_BACKUP = "copy it back from a backup"
_UNREADABLE = (pa.ArrowException, OSError, KeyError)


@dataclass(frozen=True)
class Finding:
    """An unfinished file is no damage: a run was stopped, or is still at work."""

    name: str
    fault: Fault
    remedy: str


def verify(dataset: Dataset) -> Iterator[Finding]:
    try:
        batches = dataset.ledger.batches
    except UsageError as error:  # without the whole ledger, no other file can be judged
        yield Finding(LEDGER, "damaged", f"{error}; {_BACKUP}")
        return
    yield from _check_faces(dataset)
    damaged_reviews = list(_check_reviews(dataset.folder))
    yield from damaged_reviews
    changing = drafted(dataset.folder)
    behind = changing | (set() if damaged_reviews else {batch.number for batch in unsettled(dataset)})
    for batch in batches:
        faults = {} if batch.number in changing else _faults(dataset.folder, batch)
        for kind, fault in faults.items():
            yield Finding(batch.file(kind), fault, _BACKUP if "hands" in faults else _REBUILD)
        if batch.number in behind:
            yield Finding(
                batch.file("samples"), "unfinished", "run the stopped command again, or add --repair"
            )
    yield from _check_strangers(dataset, changing)


def repair(location: str | Path) -> None:
    """Finish what is unfinished, and rebuild shards and outcomes wherever their hands file is sound."""
    with Dataset.edit(location) as dataset:
        if len(dataset.folder.entries(SHARDS)) == 1:  # settling writes it anew
            dataset.folder.delete(EMPTY_SHARD)
        for batch in dataset.ledger.batches:
            if (faults := _faults(dataset.folder, batch)) and "hands" not in faults:
                (draft := Draft(batch)).drop("outcomes")
                commit(dataset, draft)
        settle(dataset)
        write_card(dataset)


def _faults(folder: Folder, batch: Batch) -> dict[Kind, Fault]:
    """Version 1 replaced files before their hashes, and left `reviews_digest` empty meanwhile."""
    kinds = () if batch.format_version == 1 and not batch.reviews_digest else batch.files
    return {kind: fault for kind in KINDS if kind in kinds and (fault := _fault(folder, batch, kind))}


def _fault(folder: Folder, batch: Batch, kind: Kind) -> Fault | None:
    if not folder.exists(name := batch.file(kind)):
        return "missing"
    try:
        if folder.sha256(name) == batch.files[kind].sha256:
            return None
        sources = set(read_table(folder, name, ["source_id"])["source_id"].unique().to_pylist())
    except _UNREADABLE:
        return "damaged"
    return "damaged" if sources <= set(batch.source_ids) else "foreign"


def _check_strangers(dataset: Dataset, changing: set[int]) -> Iterator[Finding]:
    """Files that no batch accounts for. Readers pass over hidden ones, unless they look like shards."""
    folder, batches = dataset.folder, dataset.ledger.batches
    own = {each.file(kind) for each in batches for kind in (KINDS if each.number in changing else each.files)}
    for kind in KINDS:
        for entry in folder.entries(kind):
            if (name := f"{kind}/{entry.base_name}") == EMPTY_SHARD and is_empty_table(folder, name):
                continue
            if name not in own and (entry.extension == "parquet" or entry.base_name[0] != "."):
                yield Finding(name, "foreign", "the ledger does not list it; move it out of the dataset")


def _check_faces(dataset: Dataset) -> Iterator[Finding]:
    remedy = "delete what is left of it, and collect again"
    try:
        faces = dataset.faces
    except (OSError, ValueError, EOFError):
        yield Finding(FACES, "damaged" if dataset.folder.exists(FACES) else "missing", remedy)
        return
    with suppress(UsageError):  # the model need not be on this machine
        if faces.tolist() != dataset.model.faces.tolist():
            yield Finding(FACES, "damaged", remedy)


def _check_reviews(folder: Folder) -> Iterator[Finding]:
    for entry in folder.entries(REVIEWS):
        source_id = entry.base_name.removesuffix(".json")
        try:
            if not source_id.startswith("."):
                read_review(folder, source_id)
        except UsageError:
            yield Finding(review_file(source_id), "damaged", f"{_BACKUP}, or delete it and lose its verdicts")
