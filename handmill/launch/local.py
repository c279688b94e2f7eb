"""Running the flows from Python or the command line, with or without a Prefect server.

The heavy imports wait inside the functions, where they overlap the server's start.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from handmill.launch.server import Steps, prefect_server
from handmill.media.sources import Plan, plan
from handmill.settings import Settings
from handmill.storage.folder import Folder

if TYPE_CHECKING:
    from prefect.states import State

    from handmill.collection.summary import Summary
    from handmill.stages.stage import Stage

Input = str | os.PathLike[str]
_INPUTS_SHOWN = 20


def collect(
    inputs: Input | Iterable[Input], out: Input, *, config: Input | None = None, **settings: Any
) -> "Summary":
    """Collect links, link lists, videos, photos or folders into the dataset at `out`.

    Keyword arguments are settings, such as `fps=10`; they override those of the TOML file `config`. One that
    is left out, or None, keeps the value that the dataset has. A source that fails is listed in the result's
    `failed`. An unusable call raises `UsageError`.
    """
    given = Settings.load(
        Path(config) if config else None, **{n: v for n, v in settings.items() if v is not None}
    )
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return run_collect(plan(os.fspath(each) for each in listed), os.fspath(out), given)


def run_collect(planned: Plan, out: str, given: Settings, network: "Stage | None" = None) -> "Summary":
    out, shown = Folder.at(out).uri, [source.public_uri for source in planned.sources[:_INPUTS_SHOWN]]
    if more := len(planned.sources) - len(shown):
        shown.append(f"# and {more:,} more")
    with local_run([partial(import_module, "handmill.flows.collect"), partial(_load_stages, out, given)]):
        from handmill.collection.run import Request
        from handmill.flows import collect as flow
        from handmill.launch.terminal import collection_bars
        from handmill.tasks.session import caller

        with collection_bars() as watcher:
            token = caller.set((Request(planned, out, given, network), watcher))
            try:
                return result_of(
                    flow.collect("\n".join(shown), out, flow.CollectForm(**given.given), return_state=True)
                )
            finally:
                caller.reset(token)


@contextmanager
def local_run(meanwhile: Steps = ()) -> Iterator[None]:
    """Around the call of any flow: a server to report to, and only its warnings in the terminal."""
    with prefect_server(meanwhile):
        from handmill.launch.terminal import quiet_prefect

        with quiet_prefect():
            yield


def result_of(state: "State[Any]") -> Any:
    """What the flow gave, even if it failed in part. Raises the error that stopped it, if one did."""
    from handmill.tasks.task import IncompleteError

    if isinstance(result := state.result(raise_on_failure=False), IncompleteError):
        return result.args[0]
    if isinstance(result, BaseException):
        raise result
    return result


def _load_stages(out: str, given: Settings) -> None:
    """The detector, and by a first fit the solver's kernels. A cluster's workers load their own."""
    import numpy as np

    from handmill.collection.choices import stored_at
    from handmill.collection.run import describe_detector
    from handmill.fitting.api import fit
    from handmill.threads import one_thread

    if given.scheduler is None and not stored_at(out):
        describe_detector(given)
    with one_thread():
        fit(
            320 + 9 * np.indices((7, 3)).reshape(1, 2, 21).mT, False, image_size=(640, 640), model=given.model
        )
