"""Prediction: the collect flow, with the network as one more stage."""

from collections.abc import Sequence
from pathlib import Path

from handmill.collection.summary import Summary
from handmill.devices import torch_device
from handmill.errors import UsageError
from handmill.launch.local import run_collect
from handmill.local_paths import key_of
from handmill.media.sources import content_digest, plan
from handmill.network.checkpoint import Checkpoint, checkpoint_file
from handmill.network.prediction import Predict, draw_predictions
from handmill.network.settings import Predicting
from handmill.settings import Settings


def predict(run: Path, inputs: Sequence[str], out: str, settings: Predicting) -> Summary:
    """Predict into the dataset at `out`, in place of any earlier predictions for the same sources."""
    planned = plan(inputs)
    if links := [source for source in planned.sources if source.kind not in ("video", "photo")]:
        raise UsageError(f"predict takes photos and videos on disk, not links such as {links[0].public_uri}")
    network = Checkpoint.load(run, settings.model).network.to(torch_device(settings.device)).eval()
    stage = Predict(checkpoint_digest=content_digest(checkpoint_file(run)), network=network)
    given = {name: value for name, value in settings.given.items() if name in Settings.model_fields}
    summary = run_collect(planned, out, Settings(**given | {"model": network.model.path}), stage)
    if settings.overlays:
        paths = {key_of(source.uri): Path(source.uri) for source in planned.sources}
        done = (source for source in summary.sources if source.state == "done" and source.path_key in paths)
        draw_predictions(summary.out, {source.id: paths[source.path_key or ""] for source in done})
    return summary
