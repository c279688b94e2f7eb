"""What all of handmill's tasks and flows have in common: names, arrows, logs, and failures of one line."""

import inspect
import logging
import re
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import TaskRunResult
from prefect.exceptions import MissingContextError, TerminationSignal
from prefect.logging import get_run_logger
from prefect.runtime import deployment
from prefect.states import Cancelled, Completed, Failed, State
from prefect.task_engine import run_task_sync
from prefect.utilities.annotations import opaque

from handmill.collection.job import StoppedError
from handmill.errors import SourceError, UsageError, without_history
from handmill.media.download import Playlist
from handmill.media.links import redact

P = ParamSpec("P")
R = TypeVar("R")
_EXPECTED = (SourceError, UsageError, OSError, StoppedError)
log = logging.getLogger(__name__)


class IncompleteError(Exception):
    """A flow did some of its work and not all. Its one argument is the flow's result."""


def task(run_name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A Prefect task whose runs are named by a template over its arguments.

    Prefect neither caches nor stores its result: the dataset's own files say what is done. An argument's
    `made_by` gives the arrows that lead to the run, and the result's is set to it.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature, as_state = inspect.signature(function), _as_state(function, run_name)
        step = Task(as_state, task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False)

        @wraps(function)
        def call(*arguments: P.args, **named: P.kwargs) -> R:
            given = signature.bind(*arguments, **named).arguments
            arrows: Any = {
                n: {TaskRunResult(id=run) for run in getattr(given[n], "made_by", ())} for n in given
            }
            hidden = {name: opaque(value) for name, value in given.items()}  # or Prefect walks every record
            state: Any = run_task_sync(step, parameters=hidden, dependencies=arrows, return_type="state")
            if isinstance(result := state.result(raise_on_failure=False), BaseException):
                raise result
            if hasattr(result, "made_by"):
                result.made_by = [str(state.state_details.task_run_id)]
            return cast(R, result)

        return call

    return decorate


def _as_state(function: Callable[P, R], run_name: str) -> Callable[P, State[Any]]:
    """Errors travel as data: Prefect would log their tracebacks, which could show a link's credentials."""

    @wraps(function)
    def run(*arguments: P.args, **named: P.kwargs) -> State[Any]:
        try:
            return Completed(data=function(*arguments, **named))
        except Playlist as playlist:
            return Completed(message=f"It lists {len(playlist.sources):,} videos.", data=playlist)
        except StoppedError as stop:
            return Cancelled(message="The run has ended.", data=stop)
        except Exception as error:
            if not isinstance(error, _EXPECTED):
                log.error("%s", redact(traceback.format_exc()))
            name = run_name.format(**inspect.signature(function).bind(*arguments, **named).arguments)
            return Failed(message=worded(f"{name}: {redact(str(error))}"), data=without_history(error))

    return run


def ends_in_a_line(flow: Callable[P, State[R]]) -> Callable[P, State[R]]:
    """An unusable call, or a disk that fails, ends the flow with its cause and without a traceback."""

    @wraps(flow)
    def run(*arguments: P.args, **named: P.kwargs) -> State[R]:
        try:
            return flow(*arguments, **named)
        except _EXPECTED as error:
            return Failed(message=worded(str(error)), data=error)

    return run


def worded(text: str) -> str:
    """Advice names the command's options, and in a deployed run the form's fields."""
    if "--" not in text or not deployment.id:  # which may ask the server
        return text
    return re.sub(
        r"(?<![\w/=-])--([a-z]+(?:-[a-z]+)*)\b", lambda name: f"`{name[1].replace('-', '_')}`", text
    )


class _ToRun(logging.Handler):
    """Hands the package's log records to the current flow or task run, whose logs the UI shows."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            extra = {"send_to_api": getattr(record, "send_to_api", True)}
            get_run_logger().log(
                record.levelno, worded(record.getMessage()), exc_info=record.exc_info, extra=extra
            )
        except MissingContextError:
            if record.levelno >= logging.WARNING:
                logging.getLogger().handle(record)


_package = logging.getLogger("handmill")
_package.setLevel(logging.INFO)
_package.addHandler(_ToRun())
_package.propagate = False


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect tells of a failed task twice, and follows a flow's last line with its failure's traceback."""
    error = record.exc_info[1] if record.exc_info and str(record.msg).startswith("Engine execution") else None
    is_explained = isinstance(error, (*_EXPECTED, IncompleteError, TerminationSignal, KeyboardInterrupt))
    return not is_explained and not str(record.msg).startswith("Task run failed with state")


for _name in ("prefect.task_runs", "prefect.flow_runs"):
    logging.getLogger(_name).addFilter(_is_news)
