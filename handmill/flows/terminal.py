"""What a local run shows in the terminal. Its full log goes to Prefect."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prefect.logging.configuration import setup_logging
from prefect.logging.handlers import PrefectConsoleHandler
from rich import progress
from rich.console import Console

from handmill.collection.job import Meter
from handmill.collection.roster import Roster
from handmill.collection.summary import printable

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
def progress_bars() -> Iterator[Callable[[Roster, Meter], None]]:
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

        def show(roster: Roster, meter: Meter) -> None:
            bars.update(sources, completed=roster.done, total=roster.to_do)
            bars.update(
                frames,
                completed=meter.frames,
                total=meter.frames_planned or None,
                note=f"{meter.hands:,} hands",
            )

        yield show
