"""From shards to a trained mesh network (Kulon et al. 2020, section 4)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from prefect import flow
from prefect.states import Completed, State
from pydantic import Field
from rich import progress

from handmill.errors import UsageError
from handmill.flows.terminal import console
from handmill.network.settings import Training
from handmill.tasks.train import train_network, watcher

if TYPE_CHECKING:
    from handmill.network.checkpoint import Description


@flow(name="train", persist_result=False)
def train(
    datasets: Annotated[
        str, Field(description="One a line: a dataset's folder on the worker, or s3://bucket/prefix.")
    ],
    out: Annotated[str, Field(description="The run's folder on the worker. A stopped run there resumes.")],
    settings: Training = Training(),  # noqa: B008  (it is frozen)
) -> State[str]:
    """Train the mesh network on the train splits of one or more datasets."""
    if "://" in out:
        raise UsageError("a run is a folder on disk")
    locations = [line.strip() for line in datasets.splitlines() if line.strip()]
    headline = train_network(locations, out, settings)
    return Completed(message=headline, data=headline)


@contextmanager
def training_progress() -> Iterator[None]:
    """Around a local call of the flow: a bar in the terminal, and a line at each validation."""
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        steps = bar.add_task("", total=None)

        def show(state: "Description", is_check: bool) -> None:
            bar.update(steps, completed=state.step, total=state.steps)
            if is_check and not state.is_finished:
                console.print(state.headline)

        token = watcher.set(show)
        try:
            yield
        finally:
            watcher.reset(token)
