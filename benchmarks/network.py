"""The mesh network: against the fit that labelled its data, by what it was trained on, and its speed.

    python benchmarks/network.py [--only timings accuracy photos stage spiral loader] [--work DIR] [--json]

The dataset is `videos/` and `truth/wild` at 15 frames a second, all in the train split, with the 20 ASL clips
as one group. `--work` keeps it, the detections and the runs for the next call.

Errors are PA-MPJPE in mm, on the same hands: all that the detector finds of the labels that count, by the
rules of labels.py, whether the filters keep them or not. `mean` is of the four sets. A damaged copy is one of
up to 120 of a set's labelled hands, covered or blurred as by labels_damage.py and searched as a photo.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import harness
import platformdirs
import torch
from labels_sets import SETS_3D
from network_plain import PlainDecoder
from network_sets import COPIES, detections, errors_mm, labels_by_stage, with_means
from pipeline_footage import build_footage
from torch.utils.data import DataLoader

from handmill.hand.model import load_model
from handmill.network.checkpoint import Checkpoint
from handmill.network.data.samples import HandDataset
from handmill.network.evaluation.scoring import evaluate
from handmill.network.model.hierarchy import coarsen
from handmill.network.model.timm_network import TimmNetwork
from handmill.network.model.trunk_network import TrunkNetwork
from handmill.network.settings import LOOKS, PRESETS, Evaluating, Training
from handmill.network.training.run import train
from handmill.storage.dataset import Dataset

Rows = dict[str, dict[str, Any]]

RUNS = ("default", "a tenth", "renders alone")
_TIMINGS = 7
_LOADER_EPOCHS = 3


class Bench:
    def __init__(self, work: Path) -> None:
        self.work, self.data = work, harness.data()

    @cached_property
    def dataset(self) -> str:
        if not (out := self.work / "dataset").exists():
            clips = [*sorted((self.data / "videos").glob("*.mp4")), self.data / "truth/wild/media"]
            for inputs in ([self.data / "videos/asl", "--group", "asl"], clips):
                _handmill("collect", *inputs, "--split", "train", "--fps", 15, "--out", out)
        return str(out)

    @cached_property
    def tenth(self) -> str:
        """The same sources under the cap that keeps about a tenth of the samples, picked at random."""
        if not (out := self.work / "tenth").exists():
            sizes = [source.kept for source in Dataset.open(str(shutil.copytree(self.dataset, out))).ledger]
            cap = min(
                range(1, max(sizes)), key=lambda cap: abs(sum(min(cap, n) for n in sizes) - sum(sizes) / 10)
            )
            _handmill(
                "collect",
                self.data / "videos/asl",
                "--max-per-video",
                cap,
                "--selection",
                "random",
                "--out",
                out,
            )
        return str(out)

    def run(self, name: str) -> Path:
        settings = Training(rendered_share=1 if name == "renders alone" else None)
        train([self.tenth if name == "a tenth" else self.dataset], self.work / name, settings)
        return self.work / name

    def timings(self, _: argparse.Namespace) -> Rows:
        """Whole commands: the default training, and `predict --no-overlays` beside `collect`"""
        dataset, cache = self.dataset, platformdirs.user_cache_path("handmill") / "benchmark-footage"
        footage = {
            "2 s": [self.data / "faults/plain.mp4"],
            "12 min": build_footage(self.data / "videos", cache, 10),
        }
        with tempfile.TemporaryDirectory() as scratch:
            rows = {"train": _handmill("train", dataset, "--out", run := f"{scratch}/run")}
            for name, files in footage.items():
                rows[f"collect {name}"] = ours = _handmill("collect", *files, "--out", f"{scratch}/{name}")
                found = _handmill("predict", run, *files, "--no-overlays", "--out", f"{scratch}/found {name}")
                rows[f"predict {name}"] = found | {"times_collect": found["wall_s"] / ours["wall_s"]}
        return rows

    def accuracy(self, _: argparse.Namespace) -> Rows:
        """The detector with the fit, and `predict` after each training"""
        networks: dict[str, Any] = {name: (Checkpoint.load(self.run(name)).network, None) for name in RUNS}
        networks |= {f"{LOOKS} looks": (networks["default"][0], LOOKS)}
        names = [
            f"{name}{copy}" for copy in ("", *(f"-{each}" for each in COPIES)) for name in (*SETS_3D, "ge")
        ]
        return with_means({name: errors_mm(name, detections(name, self.work), networks) for name in names})

    def photos(self, _: argparse.Namespace) -> Rows:
        """`evaluate` on labelled photos, whose labels give only a box and a side: 2D pose error in px"""
        run, labels, rows = (
            self.run("default"),
            json.loads((self.data / "photos/labels.json").read_text()),
            {},
        )
        for name, is_ge in (("ge2019", True), ("others", False)):
            file = self.work / f"{name}.json"
            file.write_text(
                json.dumps(_as_coco([each for each in labels if (each["source"] == "ge2019") == is_ge]))
            )
            result = evaluate(run, str(file), Evaluating(images=self.data / "photos"))
            for subset, methods in result.tallies.items():
                errors = {method: tally.figures()["pose_error_px"] for method, tally in methods.items()}
                rows[f"{name}, {subset}"] = {"hands": result.hands[subset]} | errors
        return rows

    def stage(self, _: argparse.Namespace) -> Rows:
        """`collect` with the shipped 3D stage and with the default run's: means of the four sets"""
        stages = {"shipped": None, "the run's": self.run("default")}
        return {name: labels_by_stage(run, self.work) for name, run in stages.items()}

    def spiral(self, _: argparse.Namespace) -> Rows:
        """Forward and backward pass of the decoder, batch of 32"""
        model, rows = load_model(), {}
        levels = coarsen(model.v_template, model.faces)
        for preset, recipe in PRESETS.items():
            network, latent = (
                (TrunkNetwork if recipe.head == "trunk" else TimmNetwork)(recipe, model, levels),
                torch.randn(32, 64, requires_grad=True),
            )
            forms = network.decoder, PlainDecoder(network)
            timings = [[_pass_ms(form, latent) for form in forms] for _ in range(_TIMINGS)]
            ours_ms, plain_ms = map(statistics.median, zip(*timings, strict=True))
            difference = (forms[0](latent) - forms[1](latent)).abs().max().item()
            rows[preset] = {"ms": ours_ms, "plain_ms": plain_ms, "speedup": plain_ms / ours_ms}
            rows[preset]["largest_difference"] = difference
        return rows

    def loader(self, _: argparse.Namespace) -> Rows:
        """Augmented 192 px crops through a DataLoader, with the workers' start"""
        rows, dataset = {}, self.dataset  # collected before the clock starts
        for workers in (0, 2):
            started, count = time.perf_counter(), 0
            for epoch in range(_LOADER_EPOCHS):
                samples = HandDataset(dataset, augment=True, mirror_left=True)  # nothing is cached
                loader = DataLoader(samples, 32, sampler=samples.shuffled(epoch), num_workers=workers)
                count += sum(len(batch["image"]) for batch in loader)
            rows[f"{workers} workers"] = {"crops_per_s": count / (time.perf_counter() - started)}
        return rows


def _handmill(*words: object) -> dict[str, float]:
    return harness.measured(*harness.HANDMILL, *words)


def _pass_ms(decoder: torch.nn.Module, latent: torch.Tensor) -> float:
    started = time.perf_counter()
    decoder(latent).abs().sum().backward()
    return 1000 * (time.perf_counter() - started)


def _as_coco(labels: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "images": [{"id": name, "file_name": name} for name in sorted({each["image"] for each in labels})],
        "annotations": [
            {
                "image_id": each["image"],
                "keypoints": [value for joint in each["keypoints"] for value in joint],
                "is_left": {"left": True, "right": False}.get(each["side"]),
            }
            for each in labels
        ],
    }


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--work", type=Path, help="a folder that keeps what is made, from call to call")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(parser.parse_known_args()[0].work or Path(scratch))
        parts = (bench.timings, bench.accuracy, bench.photos, bench.stage, bench.spiral, bench.loader)
        harness.run_parts(parser, *parts)


if __name__ == "__main__":
    main()
