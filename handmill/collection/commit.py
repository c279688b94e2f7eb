"""Making a batch part of the dataset, in an order that a kill at any moment cannot spoil."""

from collections.abc import Iterable

import pyarrow as pa

from handmill.collection.carry import carrying_reviewed
from handmill.collection.curate import settle
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch
from handmill.storage.schema import HANDS
from handmill.storage.tables import write_tables


def write_hands(folder: Folder, batch: Batch, hands: Iterable[pa.Table], schema: pa.Schema = HANDS) -> str:
    """Write `found` rows for each source, in the batch's order. Returns the hash for the batch's `sha256`."""
    write_tables(folder, batch.hands, schema, hands)
    return folder.sha256(batch.hands)


def commit(dataset: Dataset, batch: Batch) -> None:
    """Enter a batch with the ledger's next number, in place of any earlier rows of its sources."""
    if batch.detector and batch.detector not in dataset.info.detectors:
        dataset.update(detectors=[*dataset.info.detectors, batch.detector])
    with carrying_reviewed(dataset, batch):
        settle(dataset, dataset.ledger.forget({source.id for source in batch.sources}))
        dataset.ledger.save(batch)
        settle(dataset, [batch])
