"""Taking a source out of a dataset for good.

The tombstones are written first. All else is one sweep for whatever has a tombstone, so the next removal
finishes one that was killed.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from handmill.collection.contact_sheet import write_contact_sheet
from handmill.collection.curate import settle
from handmill.collection.downloads import discard_download, downloads_of
from handmill.collection.extract import PHOTO_PARTS, Extraction, discard_parts
from handmill.collection.identity import present_id
from handmill.errors import UsageError
from handmill.local_paths import key_of
from handmill.media.links import redact
from handmill.media.sources import Source, content_digest, link_source, plan
from handmill.sharing.card import write_card
from handmill.storage.dataset import Dataset, tombstone
from handmill.storage.draft import DRAFTS
from handmill.storage.layout import CONTACT_SHEET, DAMAGED, LOST, OVERLAYS, PARTS, REVIEWS, VIDEOS
from handmill.storage.ledger import SourceRecord
from handmill.storage.ownership import replace_drawing
from handmill.storage.reviews import delete_review, set_aside_file
from handmill.storage.tables import read_table

_ONE_FILE_A_SOURCE = (VIDEOS, LOST, OVERLAYS)


def remove(location: str | Path, named: str) -> list[SourceRecord]:
    """Remove the source with that id, link or path, and its duplicates. Returns the records that went."""
    with Dataset.edit(location) as dataset:
        waiting = [source for extraction in _extractions(dataset) for source in extraction.sources]
        ids, records = _identify(dataset, named, [*dataset.ledger, *waiting])
        # The digest of a duplicate that goes alone can be that of its original, which stays.
        digests = {each.digest for each in records if each.digest and each.duplicate_of in (None, *ids)}
        dataset.update(removed=dataset.info.removed | set(map(tombstone, ids | digests)))
        _sweep(dataset)
    if not ids:
        raise UsageError(
            f"{dataset.folder.uri} has no source {redact(named)!r}; `handmill status` lists them"
        )
    return records


def _identify(dataset: Dataset, named: str, known: list[SourceRecord]) -> tuple[set[str], list[SourceRecord]]:
    """The ids that the text stands for, with those of their duplicates, and the records among them."""
    ids, places, digest = {named}, set(), None
    with suppress(OSError, RuntimeError, ValueError):  # not every text can be a path
        path = Path(named).expanduser()
        places = {key_of(path.resolve()), key_of(path.absolute().parent.resolve() / path.name)}
    if source := _source(named):
        ids.add(source.id)
        digest = content_digest(Path(source.uri)) if source.kind in ("video", "photo") else None
    own = [each for each in known if {each.id, present_id(each)} & ids or each.path_key in places]
    own = own or [each for each in known if digest and each.digest == digest]
    # Redaction can give two links one uri, and two folders can hold files of one name.
    namesakes = [each for each in known if each.uri == named and each.kind != "link"]
    own = own or (namesakes if len(namesakes) == 1 and not digest else [])
    found = {each.id for each in own} | {each for each in ids if _is_traceable(dataset, each)}
    records = {each.id: each for each in known if each.id in found or each.duplicate_of in found}
    return found | set(records), list(records.values())


def _source(named: str) -> Source | None:
    """The one source that a link or file is. A folder or a list is none."""
    with suppress(OSError, RuntimeError, ValueError):
        path = Path(named).expanduser()
        if not os.path.lexists(path):
            return link_source(named.strip())
        if path.is_file():
            return next((each for each in plan([named]).sources if Path(each.uri).name == path.name), None)
    return None


def _is_traceable(dataset: Dataset, source_id: str) -> bool:
    return dataset.has_removed(source_id) or source_id in _begun(dataset)


def _begun(dataset: Dataset) -> set[str]:
    """The sources that have parts or a download."""
    folder = dataset.folder
    shared = {name.split("/")[1] for name in (PHOTO_PARTS, DRAFTS, set_aside_file(""))}
    names = {entry.base_name for entry in folder.entries(PARTS)} - shared
    return names | {path.name for path in downloads_of(folder).glob("*")}


def _extractions(dataset: Dataset) -> Iterator[Extraction]:
    """What a stopped run had detected and not yet entered in the ledger."""
    folder = dataset.folder
    for part in folder.entries(PARTS):
        for entry in () if part.is_file else folder.entries(f"{PARTS}/{part.base_name}"):
            if entry.extension == "json" and not entry.base_name.startswith("."):
                yield Extraction.model_validate_json(
                    folder.read(f"{PARTS}/{part.base_name}/{entry.base_name}")
                )


def _sweep(dataset: Dataset) -> None:
    folder, ledger = dataset.folder, dataset.ledger
    replace_drawing(folder, CONTACT_SHEET, None)
    _sweep_unfinished(dataset)
    for subfolder in _ONE_FILE_A_SOURCE:
        for entry in folder.entries(subfolder):
            if dataset.has_removed(PurePosixPath(entry.base_name).stem):
                folder.delete(f"{subfolder}/{entry.base_name}")
    for entry in folder.entries(REVIEWS):
        if dataset.has_removed(source_id := entry.base_name.removesuffix(".json")):
            delete_review(folder, source_id)
    leaving = {source.id for source in ledger if dataset.has_removed(source.id)}
    numbers = {f"{ledger.batch_of(source_id).number:06d}" for source_id in leaving}
    for entry in folder.entries(DAMAGED):
        if entry.base_name.partition("-")[0] in numbers:
            folder.delete(f"{DAMAGED}/{entry.base_name}")
    ledger.forget(leaving)
    settle(dataset)
    dataset.update(changes=[each for each in dataset.info.changes if not dataset.has_removed(each.source_id)])
    write_card(dataset)
    write_contact_sheet(dataset)


def _sweep_unfinished(dataset: Dataset) -> None:
    """Photos share their detections' file, so the others in it will be detected again."""
    folder = dataset.folder
    for extraction in list(_extractions(dataset)):
        identities = (each for source in extraction.sources for each in (source.id, source.digest))
        if any(each and dataset.has_removed(each) for each in identities):
            discard_parts(folder, extraction.files)
    for entry in folder.entries(PHOTO_PARTS):
        if entry.extension == "parquet":
            ids = read_table(folder, name := f"{PHOTO_PARTS}/{entry.base_name}", ["source_id"])["source_id"]
            if any(map(dataset.has_removed, ids.to_pylist())):
                discard_parts(folder, [name])
    for source_id in filter(dataset.has_removed, _begun(dataset)):
        discard_parts(folder, [f"{PARTS}/{source_id}/"])
        discard_download(folder, source_id)
