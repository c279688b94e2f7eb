"""The command line. A command imports its work when it runs, so that help is quick."""

import gc
import os
import signal
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from handmill.errors import SourceError, UsageError

app = App(
    name="handmill",
    help="Turn videos into a curated 3D hand-mesh dataset, and train a mesh network on it.",
    version=lambda: version("handmill"),
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)

_COMMANDS = {
    "collect": ("collect", "Turn links, videos and photos into a dataset."),
    "demo": ("collect", "Collect from a synthetic clip."),
    "status": ("status", "Show each source's state, and the hands lost at each filter."),
    "view": ("view", "Browse, review and correct a dataset."),
    "export": ("sharing", "Write samples or sequences for other tools, or labels without pictures."),
    "restore": ("sharing", "Make a dataset from published labels and their videos."),
    "convert": ("convert", "Write a dataset again in another hand model, such as MANO."),
    "verify": ("sharing", "Find missing, damaged or foreign files."),
    "remove": ("sharing", "Take one source out, completely."),
    "train": ("network", "Train the mesh network on one or more datasets."),
    "evaluate": ("network", "Score a network on a dataset or on a benchmark."),
    "predict": ("network", "Write a network's meshes for photos and videos."),
    "onnx": ("network", "Export a network as ONNX."),
    "fit": ("fit", "Fit meshes to keypoints."),
    "annotate": ("annotate", "Annotate a tenth of a depth sequence, and get all of it in 3D."),
    "serve": ("serve", "Start a Prefect server, the deployments and a worker."),
}
for order, (name, (module, line)) in enumerate(_COMMANDS.items()):
    app.command(f"handmill.cli.{module}:{name}", name=name, help=line, sort_key=order)


def run() -> None:
    """Exits with 0 when all is done, 1 when some of it failed, and 2 when the call was unusable."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(100_000)  # imports make a million lasting objects, not worth scanning often
    try:
        try:
            app(exit_on_error=False, print_error=False)
        finally:
            sys.stdout.flush()
    except CycloptsError as error:
        print(f"handmill: {_explained(error)}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # the reader has enough, as `head` does; Python must not try again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + 13)
    except (UsageError, SourceError, OSError) as error:
        print(f"handmill: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, OSError) else 2)
    finally:
        if "torch" not in sys.modules:  # whose extensions would report a leak
            gc.freeze()  # nor at exit


def _explained(error: CycloptsError) -> str:
    from pydantic import ValidationError

    from handmill.settings import explained

    invalid = error.__cause__ or error.__context__
    return explained(invalid, as_options=True) if isinstance(invalid, ValidationError) else str(error)
