"""Running the flows from Python or the command line, with or without a Prefect server.

The heavy imports wait inside the functions, where they overlap the server's start.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from handmill.flows.server import Steps, prefect_server
from handmill.media.sources import Plan, plan
from handmill.settings import Settings
from handmill.storage.folder import Folder
from handmill.threads import one_thread

if TYPE_CHECKING:
    from handmill.collection.summary import Summary

Input = str | os.PathLike[str]
_INPUTS_SHOWN = 20


def collect(
    inputs: Input | Iterable[Input], out: Input, *, config: Input | None = None, **settings: Any
) -> "Summary":
    """Collect links, link lists, videos, photos or folders into the dataset at `out`.

    Keyword arguments are settings, such as `fps=10`; they override those of the TOML file `config`.
    A source that fails is listed in the result's `failed`. An unusable call raises `UsageError`.
    """
    chosen = Settings.load(Path(config) if config else None, **settings)
    uri = Folder.at(os.fspath(out)).uri
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    planned = plan(os.fspath(each) for each in listed)
    steps: Steps = [partial(import_module, "handmill.flows.collect")]
    if chosen.scheduler is None:  # a cluster's workers load their own
        steps = [*steps, partial(_load_detector, chosen), partial(_load_solver, chosen)]
    with local_run(meanwhile=steps):
        return _call_flow(planned, uri, chosen)


@contextmanager
def local_run(meanwhile: Steps = ()) -> Iterator[None]:
    """Around the call of any flow: a server to report to, and only its warnings in the terminal."""
    with prefect_server(meanwhile):
        from handmill.flows.terminal import quiet_prefect

        with quiet_prefect():
            yield


def _call_flow(planned: Plan, out: str, settings: Settings) -> "Summary":
    from handmill.flows import collect as flow
    from handmill.flows.terminal import progress_bars

    shown = [source.public_uri for source in planned.sources[:_INPUTS_SHOWN]]
    if more := len(planned.sources) - len(shown):
        shown.append(f"# and {more:,} more")
    with progress_bars() as on_progress:
        token = flow.caller.set(flow.Caller(planned, on_progress))
        try:
            state = flow.collect("\n".join(shown), out, settings, return_state=True)
        finally:
            flow.caller.reset(token)
    result: Any = state.result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise result
    return cast("Summary", result)


def _load_detector(settings: Settings) -> None:
    from handmill.collection.job import detector_of

    detector_of(settings)


@one_thread()
def _load_solver(settings: Settings) -> None:
    """A first fit loads the kernels and learns the prior."""
    import numpy as np

    from handmill.fitting.api import fit
    from handmill.hand.model import load_model
    from handmill.hand.skinning import pose_joints

    model = load_model(settings.model)
    flat_hand = pose_joints(model, *(np.zeros((1, size)) for size in (3, 45, 10, 3)))
    fit(320 + 1000 * flat_hand[..., ::2], False, image_size=(640, 640), model=model)
