"""The mesh network: its error on unseen clips and labelled photos, its decoders, and its speed.

python benchmarks/network.py [--only spiral loader small photos decoders] [--json]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import harness
import torch
from network_plain import PlainDecoder
from torch.utils.data import DataLoader

from handmill.hand.model import load_model
from handmill.network.data.samples import HandDataset
from handmill.network.evaluation.scoring import evaluate
from handmill.network.model.hierarchy import coarsen
from handmill.network.model.network import MeshNetwork
from handmill.network.settings import PRESETS, DecoderName, Evaluating, Training
from handmill.network.training.run import train

Rows = dict[str, dict[str, Any]]

DECODER_STEPS = 250
_TIMINGS = 7
_LOADER_EPOCHS = 3


class Bench:
    def __init__(self, work: Path) -> None:
        self.work, self.data = work, harness.data()

    @cached_property
    def dataset(self) -> str:
        out = str(self.work / "dataset")
        command = [*harness.HANDMILL, "collect", str(self.data / "videos"), "--fps", "30"]
        subprocess.run([*command, "--out", out], check=True, stdout=subprocess.DEVNULL)
        return out

    def spiral(self, _: argparse.Namespace) -> Rows:
        """Forward and backward pass of the decoder, batch of 32"""
        model, rows = load_model(), {}
        levels = coarsen(model.v_template, model.faces)
        for preset, recipe in PRESETS.items():
            network, latent = MeshNetwork(recipe, model, levels), torch.randn(32, 64, requires_grad=True)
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

    def small(self, _: argparse.Namespace) -> Rows:
        """The small preset on clips that it never saw"""
        minutes = self._train("small", Training())
        return {split: self._scores("small", split) | {"minutes": minutes} for split in ("val", "test")}

    def photos(self, _: argparse.Namespace) -> Rows:
        """The small preset on labelled photos: 2D pose error in px"""
        self._train("small", Training())
        labels, rows = json.loads((self.data / "photos/labels.json").read_text()), {}
        for name, is_ge in (("ge2019", True), ("others", False)):
            file = self.work / f"{name}.json"
            file.write_text(
                json.dumps(_as_coco([each for each in labels if (each["source"] == "ge2019") == is_ge]))
            )
            result = evaluate(self.work / "small", str(file), Evaluating(images=self.data / "photos"))
            for subset, methods in result.tallies.items():
                errors = {method: tally.figures()["pose_error_px"] for method, tally in methods.items()}
                rows[f"{name}, {subset}"] = {"hands": result.hands[subset]} | errors
        return rows

    def decoders(self, _: argparse.Namespace) -> Rows:
        """Each decoder after the same number of steps, on the test clips"""
        rows = {}
        for decoder in get_args(DecoderName):
            minutes = self._train(decoder, Training(decoder=decoder, max_steps=DECODER_STEPS))
            rows[decoder] = self._scores(decoder, "test") | {"minutes": minutes}
        return rows

    def _train(self, run: str, settings: Training) -> float:
        dataset, started = self.dataset, time.perf_counter()
        train([dataset], self.work / run, settings)
        return (time.perf_counter() - started) / 60

    def _scores(self, run: str, split: str) -> dict[str, float]:
        scores = evaluate(self.work / run, self.dataset, Evaluating(split=split)).as_json()
        assert not scores["seen_in_training"]
        names = ("hands", "mesh_error_px", "mean_mesh_error_px", "mesh_error_mm", "aligned_mesh_error_mm")
        ratio = scores["mesh_error_px"] / scores["mean_mesh_error_px"]
        return {name: scores[name] for name in names} | {"ratio": ratio}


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
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        parts = (bench.spiral, bench.loader, bench.small, bench.photos, bench.decoders)
        harness.run_parts(harness.parser(__doc__), *parts)


if __name__ == "__main__":
    main()
