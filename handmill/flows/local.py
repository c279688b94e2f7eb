"""Running the flows from Python or the command line, with or without a Prefect server."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from handmill.collection.summary import Summary
from handmill.flows.collect import Caller, caller
from handmill.flows.collect import collect as collect_flow
from handmill.flows.server import prefect_server
from handmill.flows.terminal import progress_bars, quiet_prefect
from handmill.hand.model import load_model
from handmill.hand.synthetic import demo_clip
from handmill.media.sources import plan
from handmill.media.video import write_video
from handmill.settings import Settings
from handmill.storage.folder import Folder

Input = str | os.PathLike[str]
_INPUTS_SHOWN = 20


def collect(
    inputs: Input | Iterable[Input], out: Input, *, config: Input | None = None, **settings: Any
) -> Summary:
    """Collect links, link lists, videos, photos or folders into the dataset at `out`.

    Keyword arguments are settings, such as `fps=10`; they override those of the TOML file `config`.
    A source that fails is listed in the result's `failed`. An unusable call raises `UsageError`.
    """
    chosen = Settings.load(Path(config) if config else None, **settings)
    uri = Folder.at(os.fspath(out)).uri
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    planned = plan(os.fspath(each) for each in listed)
    shown = [source.public_uri for source in planned.sources[:_INPUTS_SHOWN]]
    if more := len(planned.sources) - len(shown):
        shown.append(f"# and {more:,} more")
    with local_run(), progress_bars() as on_progress:
        token = caller.set(Caller(planned, on_progress))
        try:
            state = collect_flow("\n".join(shown), uri, chosen, return_state=True)
        finally:
            caller.reset(token)
    summary: Any = state.result(raise_on_failure=False)
    if not isinstance(summary, Summary):
        raise summary
    return summary


@contextmanager
def local_run() -> Iterator[None]:
    """Around the call of any flow: a server to report to, and only its warnings in the terminal."""
    with prefect_server(), quiet_prefect():
        yield


def write_demo_clip() -> Path:
    """Render the moving open hand to a video in the user's cache."""
    path = user_cache_path("handmill", ensure_exists=True) / "synthetic-demo.mp4"
    clip = demo_clip(load_model())
    write_video(path, clip.frames, clip.fps)
    return path
