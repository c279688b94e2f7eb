"""The labels-only copy of a dataset, which can be published because it holds no picture."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel, model_validator

from handmill.sharing.card import CARD, card
from handmill.sharing.fingerprint import COLUMN, with_fingerprints
from handmill.sharing.motion import MOTION_KINDS, motion_tables
from handmill.sharing.public import public_batch, public_info
from handmill.sharing.shards import samples_by_source
from handmill.storage import version1
from handmill.storage.dataset import Dataset, Info
from handmill.storage.draft import ROW_GROUPS
from handmill.storage.folder import Folder
from handmill.storage.layout import FACES, MANIFEST, SHARDS
from handmill.storage.ledger import FORMAT_VERSION, Batch, StoredFile
from handmill.storage.records import read_description, write_record
from handmill.storage.schema import to_table, types_of
from handmill.storage.tables import read_schema, write_tables

NAMES = (MANIFEST, SHARDS, FACES, CARD, *MOTION_KINDS)


class Manifest(BaseModel):
    """The description of the dataset, and of each shard with its hash and its sources."""

    info: Info
    batches: list[Batch]

    @model_validator(mode="after")
    def _is_safe_to_follow(self) -> Self:
        """It comes from someone else, and ids become file names."""
        ids = (source.id for batch in self.batches for source in batch.sources)
        if not all(re.fullmatch(r"[\w-]+", each) for each in ids):
            raise ValueError("a source's id is malformed")
        return self

    @classmethod
    def read(cls, folder: Folder) -> "Manifest":
        return read_description(
            folder, MANIFEST, cls, FORMAT_VERSION, "a labels-only copy", partial(_upgraded, folder)
        )


def _upgraded(folder: Folder, manifest: dict[str, Any]) -> dict[str, Any]:
    info = version1.upgraded_info(manifest["info"])
    batches = [version1.upgraded_batch(folder, info["settings"], batch) for batch in manifest["batches"]]
    return {"info": info, "batches": batches}


def write_labels(dataset: Dataset, out: Folder) -> None:
    """The manifest comes last, so a copy that has one is whole."""
    published = [public for public in map(public_batch, dataset.ledger.batches) if public.sources]
    for batch in published:
        stored = dataset.ledger.batch_of(batch.sources[0].id)
        if any(source.kept for source in batch.sources):
            columns = types_of(read_schema(dataset.folder, shard := batch.file("samples")))
            schema = pa.schema([*((name, kind) for name, kind in columns.items() if name != "image"), COLUMN])
            write_tables(out, shard, schema, _labels(dataset, stored, schema))
            batch.files["samples"] = StoredFile.of(out, shard)
        for kind, schema, tables in motion_tables(dataset.folder, stored, batch.sources):
            write_tables(out, batch.file(kind), schema, tables, ROW_GROUPS[kind])
            batch.files[kind] = StoredFile.of(out, batch.file(kind))
    out.write(FACES, dataset.folder.read(FACES))
    out.write(CARD, card(public_info(dataset.info), dataset.ledger.batches, has_images=False))
    write_record(out, MANIFEST, Manifest(info=public_info(dataset.info), batches=published))


def _labels(dataset: Dataset, batch: Batch, schema: pa.Schema) -> Iterator[pa.Table]:
    for samples in samples_by_source(dataset.folder, [batch]):
        for table in samples.tables():
            yield to_table(
                schema, {"source_uri": [samples.source.uri] * len(table)}, base=with_fingerprints(table)
            )
