"""Training as a task, with its progress, curves and predictions as artifacts."""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from prefect.artifacts import create_table_artifact

from handmill.network.settings import Training
from handmill.tasks.report import ProgressArtifact, show_picture
from handmill.tasks.task import task

if TYPE_CHECKING:
    from handmill.network.checkpoint import Description

_LOG_EVERY_S = 10
log = logging.getLogger(__name__)
# Lets a caller in this process follow the steps, and whether each was logged.
watcher: ContextVar[Callable[["Description", bool], None]] = ContextVar("watcher", default=lambda *_: None)


@task("Train the {settings.preset} preset")
def train_network(datasets: list[str], out: str, settings: Training) -> str:
    """Returns a line on how the run ended. Only this task loads torch."""
    from handmill.network.training import monitor
    from handmill.network.training import run as training

    run, progress = Path(out), ProgressArtifact("training-progress", "Steps done")
    log_at = 0.0

    def show_pictures(state: "Description") -> None:
        step = f"after step {state.step:,}"
        show_picture("training-curves", f"Curves {step}.", (run / monitor.CURVES).read_bytes())
        show_picture("predictions", f"Predictions {step}.", (run / monitor.PREDICTIONS).read_bytes())

    def show(state: "Description") -> None:
        nonlocal log_at
        progress.show(state.step / state.steps)
        if is_check := monitor.is_check_step(state) and not state.is_finished:
            show_pictures(state)
        if is_logged := is_check or time.monotonic() >= log_at:
            log.info("%s", state.headline)
            log_at = time.monotonic() + _LOG_EVERY_S
        watcher.get()(state, is_logged)

    show_pictures(state := training.train(datasets, run, settings, show))
    progress.show(1)
    rows = [point.model_dump(exclude={"losses"}) | point.losses for point in state.history]
    create_table_artifact(rows, key="training-losses", description=state.headline)
    return state.headline
