"""handmill collect and handmill demo."""

import gc
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from handmill.cli.options import Config, given
from handmill.settings import Settings

Options = Annotated[Settings | None, Parameter(name="*")]


def collect(inputs: list[str], /, *, out: str, config: Config = None, settings: Options = None) -> int:
    """Turn links, videos and photos into a dataset. A rerun does only what is new.

    Args:
        inputs: Links, link lists, videos, photos or folders.
        out: The dataset: a folder, or s3://bucket/prefix.
    """
    return _collect(inputs, out, config, given(settings))


def demo(*, out: str, config: Config = None, settings: Options = None) -> int:
    """Render a clip of the built-in hand, and collect from it.

    Args:
        out: The dataset: a folder, or s3://bucket/prefix.
    """
    return _collect(None, out, config, given(settings))


def _collect(inputs: list[str] | None, out: str, config: Path | None, settings: dict[str, Any]) -> int:
    Settings.load(config, **settings)  # a mistake need not wait for the imports
    gc.disable()  # the imports make only lasting objects, which it would scan again and again
    from handmill.cli.status import print_summary
    from handmill.flows import local

    gc.freeze()
    gc.enable()
    if inputs is None:
        inputs = [str(local.write_demo_clip())]
        print(f"This demo is synthetic: its video is a rendering of the built-in hand ({inputs[0]}).")
    summary = local.collect(inputs, out, config=config, **settings)
    print_summary(summary)
    return 0 if summary.ok else 1
