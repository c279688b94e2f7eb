"""Checking every file of a dataset against its ledger, and rebuilding those that can be."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from handmill.collection.curate import settle
from handmill.errors import UsageError
from handmill.sharing.card import write_card
from handmill.storage.dataset import EMPTY_SHARD, FACES, SHARDS, Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import LEDGER, Batch
from handmill.storage.reviews import REVIEWS, lags, read_review, read_reviews, review_file
from handmill.storage.tables import read_table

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
    behind = set() if damaged_reviews else {batch.number for batch in unfinished_batches(dataset)}
    for batch in batches:
        yield from _check_batch(dataset.folder, batch)
        if batch.number in behind:
            yield Finding(batch.shard, "unfinished", "run the stopped command again, or add --repair")
    yield from _check_strangers(dataset)


def repair(location: str | Path) -> None:
    """Finish what is unfinished, and rebuild shards and outcomes wherever their hands file is sound."""
    with Dataset.edit(location) as dataset:
        folder, sound = dataset.folder, []
        for batch in dataset.ledger.batches:
            faulty = {finding.name for finding in _check_batch(folder, batch)}
            if batch.hands in faulty:
                continue
            if batch.found and _is_being_refitted(batch):
                batch.sha256[batch.hands] = folder.sha256(batch.hands)
            if faulty:
                batch.curated_with = None
                dataset.ledger.save(batch)
            sound.append(batch)
        if len(folder.entries(SHARDS)) == 1:  # settling writes it anew
            folder.delete(EMPTY_SHARD)
        settle(dataset, sound)
        write_card(dataset)


def unfinished_batches(dataset: Dataset) -> list[Batch]:
    """Those whose shard does not yet follow the ledger and the reviews."""
    reviews = read_reviews(dataset.folder)
    return [batch for batch in dataset.ledger.batches if batch.has_evicted_rows or lags(batch, reviews)]


def _is_being_refitted(batch: Batch) -> bool:
    return batch.origin == "collect" and batch.fitted_with is None and batch.curated_with is None


def _check_batch(folder: Folder, batch: Batch) -> Iterator[Finding]:
    """A file that may have been replaced since the ledger was saved must at least be readable."""
    if not batch.found:
        return
    is_rewritten = batch.has_evicted_rows or _is_being_refitted(batch)
    hands_fault = _fault(folder, batch, batch.hands, None if is_rewritten else batch.sha256.get(batch.hands))
    if hands_fault:
        again = f"delete it with the other files numbered {batch.number:06d} and collect their sources again"
        yield Finding(batch.hands, hands_fault, f"{_BACKUP}, or {again}")
    for name in (batch.outcomes, batch.shard):
        sha256 = batch.sha256.get(name) if batch.curated_with else None
        if (sha256 or folder.exists(name)) and (fault := _fault(folder, batch, name, sha256)):
            yield Finding(name, fault, _BACKUP if hands_fault else _REBUILD)


def _fault(folder: Folder, batch: Batch, name: str, sha256: str | None) -> Fault | None:
    if not folder.exists(name):
        return "missing"
    try:
        if sha256 and folder.sha256(name) == sha256:
            return None
        sources = set(read_table(folder, name, ["source_id"])["source_id"].unique().to_pylist())
    except _UNREADABLE:
        return "damaged"
    if batch.curated_with is None and sha256 is None:
        return None
    return "damaged" if sha256 and sources <= {source.id for source in batch.sources} else "foreign"


def _check_strangers(dataset: Dataset) -> Iterator[Finding]:
    """Files that no batch accounts for. Readers pass over hidden ones, unless they look like shards."""
    folder, batches = dataset.folder, dataset.ledger.batches
    own = {
        name
        for batch in batches
        if batch.found or batch.has_evicted_rows
        for name in (batch.hands, batch.outcomes, batch.shard)
    }
    upcoming = Batch(number=dataset.ledger.next_number, sources=[])
    for subfolder in (SHARDS, *(name.partition("/")[0] for name in (upcoming.hands, upcoming.outcomes))):
        for entry in folder.entries(subfolder):
            name = f"{subfolder}/{entry.base_name}"
            if name == upcoming.hands:
                yield Finding(name, "unfinished", "run the stopped command again")
            elif name == EMPTY_SHARD and _is_empty_table(folder, name):
                continue
            elif name not in own and (entry.extension == "parquet" or entry.base_name[0] != "."):
                yield Finding(name, "foreign", "the ledger does not list it; move it out of the dataset")


def _is_empty_table(folder: Folder, name: str) -> bool:
    with suppress(*_UNREADABLE):
        return not len(read_table(folder, name, ["source_id"]))
    return False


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
