"""From shards to a trained mesh network (Kulon et al. 2020, section 4)."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from prefect import flow
from prefect.states import Completed, State
from pydantic import Field

from handmill.collection.choices import Choices
from handmill.collection.summary import Summary
from handmill.errors import UsageError
from handmill.flows.form import TrainForm
from handmill.settings import Settings
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.ownership import require_outside_datasets
from handmill.tasks.task import ends_in_a_line
from handmill.tasks.train import train_network

Datasets = Annotated[
    str, Field(description="One a line: a dataset's folder on the worker, or s3://bucket/prefix.")
]
Out = Annotated[str, Field(description="The run's folder on the worker. A stopped run there resumes.")]


@flow(name="train", persist_result=False)
@ends_in_a_line
def train(datasets: Datasets, out: Out, settings: TrainForm = TrainForm()) -> State[str]:  # noqa: B008
    """Train the mesh network on the train splits of one or more datasets."""
    if "://" in out:
        raise UsageError("a run is a folder on disk")
    locations = [line.strip() for line in datasets.splitlines() if line.strip()]
    require_outside_datasets(run := Folder.at(out.strip()))
    headline = train_network(locations, run.root, settings.settings())
    return Completed(message=headline, data=headline)


def train_if_asked(summary: Summary, settings: Settings) -> Summary:
    """The run is named after the samples, so that the same ones resume it and new ones start another."""
    if settings.train == "off" or not summary.kept:
        return summary
    dataset = Dataset.open(summary.out)
    name = f"{settings.train}-{hashlib.sha256(dataset.ledger.shard_hashes.encode()).hexdigest()[:8]}"
    beside = Path(f"{dataset.folder.root}-runs")
    run = (beside if dataset.folder.is_local else Path(beside.name).absolute()) / name
    found_with = Choices(settings).settings(dataset.info.settings)
    weights = found_with.weights if found_with.detector == "builtin" else None
    form = TrainForm(preset=settings.train, device=settings.device, weights=weights)
    train(summary.out, str(run), form, return_state=True).result()
    return replace(summary, run=run)
