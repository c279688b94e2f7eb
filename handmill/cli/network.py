"""handmill train, evaluate, predict and onnx."""

import json
import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from handmill.cli.options import Config, Json, given
from handmill.network.settings import Evaluating, Predicting, Training

if TYPE_CHECKING:
    from handmill.network.evaluation.scoring import Evaluation

_Flat = Parameter(name="*")


def train(
    datasets: list[str],
    /,
    *,
    out: Path,
    config: Config = None,
    settings: Annotated[Training | None, _Flat] = None,
) -> None:
    """Train the mesh network. The same command resumes a run that was stopped.

    Args:
        datasets: One or more datasets of the same hand model, whose train splits are mixed.
        out: The run's folder.
    """
    chosen, run = Training.load(config, **given(settings)), out.expanduser().resolve()
    if int(os.environ.get("RANK", 0)):  # under torchrun, only the first process is a flow
        from handmill.network.training.distributed import follow

        return follow(datasets, run, chosen)
    from handmill.storage.dataset import Dataset

    locations = [Dataset.open(each).folder.uri for each in datasets]  # a mistake need not wait for Prefect
    from handmill.flows import train as flow
    from handmill.launch.local import local_run, result_of
    from handmill.launch.terminal import training_bar

    with local_run([partial(import_module, "handmill.network.training.run")]), training_bar():
        print(
            result_of(
                flow.train("\n".join(locations), str(run), flow.TrainForm(**chosen.given), return_state=True)
            )
        )
    print(f"The network, its curves and its predictions are in {run}")


def evaluate(
    run: Path,
    labels: str,
    /,
    *,
    plot: Path | None = None,
    as_json: Json = False,
    settings: Annotated[Evaluating | None, _Flat] = None,
) -> None:
    """Score a network beside the mean mesh.

    Args:
        run: The run's folder, or its checkpoint.
        labels: A dataset, a COCO keypoint file, or a folder in FreiHAND's layout.
        plot: The PNG file for the PCK curves. By default, pck.png in the run's folder.
    """
    from handmill.network.evaluation import scoring
    from handmill.network.plots import pck_plot

    result = scoring.evaluate(run, labels, Evaluating.load(**given(settings)))
    if result.unfinished:
        print(result.unfinished, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        _print_evaluation(result)
    run = run.expanduser()
    plot = plot or (run.parent if run.is_file() else run) / "pck.png"
    plot.parent.mkdir(parents=True, exist_ok=True)
    plot.write_bytes(pck_plot(result.tallies[scoring.ALL]))
    if not as_json:
        print(f"\nPCK curves: {plot}")


def predict(
    run: Path, inputs: list[str], /, *, out: str, settings: Annotated[Predicting | None, _Flat] = None
) -> int:
    """Write the network's meshes for photos and videos as a dataset, with overlays.

    Args:
        run: The run's folder, or its checkpoint.
        inputs: Photos, videos or folders.
        out: The dataset to write: a folder, or s3://bucket/prefix.
    """
    from handmill.cli.status import print_summary
    from handmill.launch.predict import predict

    summary = predict(run, inputs, out, chosen := Predicting.load(**given(settings)))
    print_summary(summary)
    if summary.kept and chosen.overlays:
        print(f"Overlays: {summary.out}/overlays")
    return 0 if summary.ok else 1


def onnx(run: Path, /, *, out: Path, model: Path | None = None, weights: Path | None = None) -> None:
    """Export a network as ONNX.

    Args:
        run: The run's folder, or its checkpoint.
        out: The .onnx file to write.
        model: Where the network's MANO is, if it has moved.
        weights: A folder with the detector's networks, in place of their download.
    """
    from handmill.network.checkpoint import Checkpoint
    from handmill.network.model.onnx import export_onnx

    palms = export_onnx(network := Checkpoint.load(run, model, weights).network, out)
    print(f"Wrote {out}, which takes views of {network.recipe.size_px} x {network.recipe.size_px} pixels.")
    if palms:
        print(f"Wrote {palms}, with which examples/onnx_meshes.py finds those views in a picture.")


def _print_evaluation(result: "Evaluation") -> None:
    print(f"Scored on: {result.split}")
    if result.seen_in_training:
        print(f"{result.seen_in_training:,} of the hands come from sources that the network was trained on.")
    if result.sides_assumed:
        print(
            f"{result.sides_assumed:,} hands have no side in the labels or from the detector: taken as right."
        )
    for subset, methods in result.tallies.items():
        figures = [tally.figures() for tally in methods.values()]
        title = f"{subset} hands ({result.hands[subset]:,})"
        print(f"\n{title:26}" + "".join(f"{method:>12}" for method in methods))
        for name in figures[0]:
            print(f"{name:26}" + "".join(f"{each[name]:12.3f}" for each in figures))
