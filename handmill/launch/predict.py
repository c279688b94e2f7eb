"""Prediction: the collect flow, with the network as one more stage.

torch and the network are loaded inside the functions, where that overlaps the server's start.
"""

from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from handmill.errors import UsageError
from handmill.launch.local import local_run, run_collect
from handmill.local_paths import key_of
from handmill.media.sources import content_digest, plan
from handmill.network.settings import Predicting
from handmill.settings import Settings

if TYPE_CHECKING:
    from handmill.collection.summary import Summary
    from handmill.network.prediction import Predict


def predict(run: Path, inputs: Sequence[str], out: str, settings: Predicting) -> "Summary":
    """Predict into the dataset at `out`, in place of any earlier predictions for the same sources."""
    planned, stage = plan(inputs), cache(partial(_stage, run, settings))
    if links := [source for source in planned.sources if source.kind not in ("video", "photo")]:
        raise UsageError(f"predict takes photos and videos on disk, not links such as {links[0].public_uri}")
    given = {name: value for name, value in settings.given.items() if name in Settings.model_fields}
    with local_run([stage, partial(import_module, "handmill.flows.collect")]):
        summary = run_collect(
            planned, out, Settings(**given | {"model": stage().network.model.path}), stage()
        )
    if settings.overlays:
        from handmill.network.prediction import draw_predictions

        paths = {key_of(source.uri): Path(source.uri) for source in planned.sources}
        done = (source for source in summary.sources if source.state == "done" and source.path_key in paths)
        draw_predictions(summary.out, {source.id: paths[source.path_key or ""] for source in done})
    return summary


def _stage(run: Path, settings: Predicting) -> "Predict":
    from handmill.devices import torch_device
    from handmill.network.checkpoint import Checkpoint, checkpoint_file
    from handmill.network.prediction import Predict

    weights = settings.weights if settings.detector == "builtin" else None  # another detector's are its own
    network = Checkpoint.load(run, settings.model, weights).network.to(torch_device(settings.device))
    return Predict(
        checkpoint_digest=content_digest(checkpoint_file(run)), looks=settings.looks, network=network
    )
