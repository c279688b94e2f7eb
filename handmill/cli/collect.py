"""handmill collect and handmill demo."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from handmill.cli.options import Config, given
from handmill.cli.status import print_summary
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
    from platformdirs import user_cache_path

    from handmill.hand.model import load_model
    from handmill.hand.synthetic import demo_clip
    from handmill.media.encoding import write_video

    Settings.load(config, **given(settings))  # a mistake need not wait for the rendering
    path = user_cache_path("handmill", ensure_exists=True) / "synthetic-demo.mp4"
    clip = demo_clip(load_model())
    write_video(path, clip.frames, clip.fps)
    print(f"This demo is synthetic: its video is a rendering of the built-in hand ({path}).")
    return _collect([str(path)], out, config, given(settings))


def _collect(inputs: list[str], out: str, config: Path | None, settings: dict[str, Any]) -> int:
    from handmill.launch import local

    summary = local.collect(inputs, out, config=config, **settings)
    print_summary(summary)
    return 0 if summary.ok else 1
