"""What all of handmill's tasks have in common."""

import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger

P = ParamSpec("P")
R = TypeVar("R")


def stage(run_name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A task whose runs are named by a template over its arguments.

    Prefect neither caches nor stores its result: the dataset's own files say what is done.
    """
    return lambda function: Task(
        function, task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False
    )


class _ToRun(logging.Handler):
    """Hands the package's log records to the current flow or task run, whose logs the UI shows."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            get_run_logger().log(record.levelno, record.getMessage(), exc_info=record.exc_info)
        except MissingContextError:
            if record.levelno >= logging.WARNING:
                logging.getLogger().handle(record)


_package = logging.getLogger("handmill")
_package.setLevel(logging.INFO)
_package.addHandler(_ToRun())
_package.propagate = False
