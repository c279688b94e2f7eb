"""Applying previewed thresholds: what `collect` does with them, to stored hands alone."""

from collections.abc import Mapping

from handmill.collection.curate import filter_batch, write_batch
from handmill.storage.dataset import Dataset
from handmill.storage.draft import Draft
from handmill.web.index import filter_settings


def refilter(dataset: Dataset, chosen: Mapping[str, float | None]) -> None:
    """None stands for the detector's default. The dataset remembers the choice for later runs."""
    dataset.update(settings=dataset.info.settings | dict(chosen))
    for batch in dataset.ledger.batches:
        if batch.origin == "collect" and batch.detector and batch.filtered_with:
            before = filter_settings(batch).get("thresholds", {})
            after = before | {
                name: batch.detector.thresholds.get(name) if value is None else value
                for name, value in chosen.items()
            }
            after = {name: value for name, value in after.items() if value is not None}
            if after != before:
                settings = batch.filtered_with.settings | {"thresholds": after}
                stage = batch.filtered_with.model_copy(update={"settings": settings})
                draft = Draft(batch.model_copy(update={"filtered_with": stage}))
                write_batch(dataset, filter_batch(dataset, draft))
