"""Checking every file of a dataset against its ledger, and rebuilding those that can be."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from handmill.collection.curate import unsettled
from handmill.errors import UsageError
from handmill.storage import version1
from handmill.storage.dataset import Dataset
from handmill.storage.draft import drafted
from handmill.storage.folder import Folder
from handmill.storage.layout import EMPTY_SHARD, FACES, LEDGER, REVIEWS
from handmill.storage.ledger import KINDS, Batch, Kind, entry_names, spare_entries
from handmill.storage.reviews import read_review, review_file
from handmill.storage.tables import read_table, row_count

Fault = Literal["missing", "damaged", "foreign", "unfinished"]

_REBUILD = "`handmill verify --repair` rebuilds it"
_BACKUP = "copy it back from a backup"
_SALVAGE = f"{_BACKUP}, or `handmill verify --repair` keeps the samples that its shard has"
_DO_WITHOUT = (
    f"{_BACKUP}, or `handmill verify --repair` does without it until its sources are collected again"
)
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
        yield Finding(LEDGER, "damaged", str(error))
        return
    if lost := [stem for stem in spare_entries(dataset.folder) if not dataset.ledger.batch(int(stem))]:
        yield from (Finding(entry_names(stem)[0], "missing", _REBUILD) for stem in lost)
        return
    if not faces_are_sound(dataset):
        yield Finding(FACES, "damaged" if dataset.folder.exists(FACES) else "missing", _REBUILD)
    damaged_reviews = list(_check_reviews(dataset.folder))
    yield from damaged_reviews
    changing = drafted(dataset.folder)
    behind = changing | (set() if damaged_reviews else {batch.number for batch in unsettled(dataset)})
    for batch in batches:
        faults = {} if batch.number in changing else faults_of(dataset.folder, batch)
        for kind, fault in faults.items():
            yield Finding(batch.file(kind), fault, _remedy(batch, kind, faults))
        if batch.number in behind:
            yield Finding(
                batch.file("samples"), "unfinished", "run the stopped command again, or add --repair"
            )
    yield from _check_strangers(dataset, changing)


def _remedy(batch: Batch, kind: Kind, faults: dict[Kind, Fault]) -> str:
    is_derived = {"hands", "frames"} <= batch.files.keys() - faults.keys()
    if kind in ("frames", "texts") or (kind == "sequences" and not is_derived):
        return _DO_WITHOUT
    return _SALVAGE if "hands" in faults else _REBUILD


def faults_of(folder: Folder, batch: Batch) -> dict[Kind, Fault]:
    kinds = () if version1.is_changing(batch) else batch.files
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
    own |= {each.file(kind) for each in batches if version1.is_changing(each) for kind in KINDS}
    for kind in KINDS:
        for entry in folder.entries(kind):
            if (name := f"{kind}/{entry.base_name}") == EMPTY_SHARD and row_count(folder, name) == 0:
                continue
            if name not in own and (entry.extension == "parquet" or entry.base_name[0] != "."):
                yield Finding(
                    name,
                    "foreign",
                    "the ledger does not list it: copy its entry back from a backup, or move it out",
                )


def faces_are_sound(dataset: Dataset) -> bool:
    try:
        faces = dataset.faces
    except (OSError, ValueError, EOFError):
        return False
    with suppress(UsageError):  # the model need not be on this machine
        return bool(faces.tolist() == dataset.model.faces.tolist())
    return True


def _check_reviews(folder: Folder) -> Iterator[Finding]:
    for entry in folder.entries(REVIEWS):
        source_id = entry.base_name.removesuffix(".json")
        try:
            if not source_id.startswith("."):
                read_review(folder, source_id)
        except UsageError:
            yield Finding(review_file(source_id), "damaged", f"{_BACKUP}, or delete it and lose its verdicts")
