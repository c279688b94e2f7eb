"""Fitting, filtering and writing, a batch at a time."""

import logging
import time
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from handmill.collection.commit import commit, write_hands
from handmill.collection.curate import settle
from handmill.collection.fit import fit_detections
from handmill.collection.job import Job
from handmill.detection.catalogue import read_description
from handmill.hand.model import load_model
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch
from handmill.storage.schema import DETECTIONS
from handmill.storage.tables import stream_tables
from handmill.tasks.stage import stage

log = logging.getLogger(__name__)


@stage("fit batch {batch.number}")
def fit_batch(job: Job, batch: Batch, files: list[str]) -> tuple[str, float]:
    """Fit the detections in `files` into the batch's hands file. Returns its hash and the seconds taken."""
    started, settings = time.perf_counter(), job.settings
    own = pa.array([source.id for source in batch.sources if source.found])

    def detections() -> Iterator[pa.Table]:
        for name in files:
            for table in stream_tables(job.folder, name, DETECTIONS.names):
                job.check()
                yield table.filter(pc.is_in(table["source_id"], own))

    model = load_model(settings.model)
    hands = fit_detections(
        detections(), model, settings.solver, read_description(batch.detector), settings.device
    )
    sha256 = write_hands(job.folder, batch, hands)
    seconds = time.perf_counter() - started
    log.info("Fitted %d hands in %.1f s (%.0f hands/s).", batch.found, seconds, batch.found / seconds)
    return sha256, seconds


@stage("filter and write batch {batch.number}")
def write_batch(dataset: Dataset, batch: Batch) -> None:
    commit(dataset, batch)
    _log_funnel([batch])


@stage("filter earlier batches")
def refilter(dataset: Dataset) -> list[Batch]:
    if changed := settle(dataset):
        _log_funnel(changed)
    return changed


def _log_funnel(batches: list[Batch]) -> None:
    sources = [source for batch in batches for source in batch.sources]
    dropped = sum((Counter(source.dropped) for source in sources), Counter[str]())
    reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.most_common())
    kept, found = sum(source.kept for source in sources), sum(source.found for source in sources)
    log.info("Kept %d of %d hands. Dropped: %s.", kept, found, reasons or "none")
