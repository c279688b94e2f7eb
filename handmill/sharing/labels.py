"""The labels-only copy of a dataset, which can be published because it holds no picture."""

import re
from collections.abc import Iterator
from typing import Self

import pyarrow as pa
from pydantic import BaseModel, model_validator

from handmill.sharing.card import CARD, card
from handmill.sharing.fingerprint import COLUMN, with_fingerprints
from handmill.sharing.public import public_batch, public_info, public_source
from handmill.sharing.shards import samples_by_source
from handmill.storage.dataset import FACES, FORMAT_VERSION, SHARDS, Dataset, Info
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch
from handmill.storage.records import read_description, write_record
from handmill.storage.schema import SAMPLES, to_table
from handmill.storage.tables import write_tables

MANIFEST = "labels.json"
NAMES = (MANIFEST, SHARDS, FACES, CARD)
LABELS = pa.schema([*(field for field in SAMPLES if field.name != "image"), COLUMN])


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
        return read_description(folder, MANIFEST, cls, FORMAT_VERSION, of="a labels-only copy")


def write_labels(dataset: Dataset, out: Folder) -> None:
    """The manifest comes last, so a copy that has one is whole."""
    published = []
    for batch in dataset.ledger.batches:
        if (public := public_batch(batch)).sources:
            write_tables(out, batch.shard, LABELS, _labels(dataset, batch))
            public.sha256 = {batch.shard: out.sha256(batch.shard)}
            published.append(public)
    manifest = Manifest(info=public_info(dataset.info), batches=published)
    out.write(FACES, dataset.folder.read(FACES))
    out.write(CARD, card(dataset.info, dataset.ledger.batches, has_images=False))
    write_record(out, MANIFEST, manifest)


def _labels(dataset: Dataset, batch: Batch) -> Iterator[pa.Table]:
    for samples in samples_by_source(dataset.folder, [batch]):
        uri = public_source(samples.source).uri
        for table in samples.tables():
            yield to_table(LABELS, {"source_uri": [uri] * len(table)}, base=with_fingerprints(table))
