"""What a local run shows in the terminal. Its full log goes to Prefect."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect.logging.configuration import setup_logging
from prefect.logging.handlers import PrefectConsoleHandler
from rich import progress
from rich.console import Console

from handmill.collection.progress import Progress
from handmill.collection.summary import printable
from handmill.tasks.train import watcher

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def quiet_prefect() -> Iterator[None]:
    """Print a run's warnings as plain lines, and none of Prefect's other records."""

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING and record.name.startswith(
            ("prefect.flow_runs", "prefect.task_runs")
        ):
            console.print(printable(record.getMessage()), style="yellow")
        return False

    setup_logging()  # which Prefect would put off until the first run
    handlers = [each for each in logging.getLogger().handlers if isinstance(each, PrefectConsoleHandler)]
    for handler in handlers:
        handler.addFilter(divert)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(divert)


@contextmanager
def collection_bars() -> Iterator[Callable[[Progress], None]]:
    columns = (
        progress.TextColumn("{task.description:8}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[note]}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    ) as bars:
        sources, frames = (bars.add_task(name, total=None, note="") for name in ("Sources", "Frames"))

        def show(now: Progress) -> None:
            bars.update(
                sources, completed=now.sources_done, total=now.sources_to_do, note=f"{now.hands:,} hands"
            )
            bars.update(frames, completed=now.frames, total=now.frames_expected or None)

        yield show


@contextmanager
def training_bar() -> Iterator[None]:
    """Around a local call of the train flow: a bar, and a line at each validation."""
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        steps = bar.add_task("", total=None)

        def show(state: Any, is_check: bool) -> None:
            bar.update(steps, completed=state.step, total=state.steps)
            if is_check and not state.is_finished:
                console.print(state.headline)

        token = watcher.set(show)
        try:
            yield
        finally:
            watcher.reset(token)
