"""Train handmill/detection/builtin/head.npz, the built-in detector's 3D stage, on rendered hands.

    python tools/train_head.py DATA/videos CACHE [SHARDS]

Backgrounds are procedural, or cut from Intel's sample videos (CC BY 4.0): `asl/` and `no_hands_cars.mp4`.
The landmark network's features of each shard of 5,000 renders are kept in CACHE, and are made only once.
Run tools/measure_detector.py afterwards.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from handmill.detection.builtin.head import HEAD, OUTPUTS, HeadOutput, pooled_features
from handmill.detection.builtin.landmarks import SIZE_PX, region_around
from handmill.detection.builtin.networks import CpuNetwork, read_graph
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.weights import LANDMARKS, weights_folder
from handmill.hand.model import load_model
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample
from handmill.rendering.renderer import Renderer

SHARDS, SHARD_RENDERS = 20, 5000
WIDTH, RESIDUAL_LAYERS, DROPOUT = 512, 2, 0.1
EPOCHS, BATCH, LEARNING_RATE = 12, 256, 2e-3
HELD_OUT = 1000
MIN_PRESENCE = 0.1
# A normal error's standard deviation over its mean length along one axis: in the plane, and in depth.
SPREAD_PER_ERROR = torch.tensor([1.128, 1.253])

Examples = dict[str, Tensor]


def main(videos: Path, cache: Path, shards: int = SHARDS) -> None:
    paths = [cache / f"renders_{seed:03}.npz" for seed in range(shards)]
    for seed, path in enumerate(paths):
        if not path.exists():
            np.savez(path, **render_shard(backgrounds(videos), seed))
    np.savez_compressed(HEAD, **train(load(paths)).weights())


def backgrounds(videos: Path) -> list[np.ndarray]:
    clips = map(probe, [*sorted((videos / "asl").iterdir()), videos / "no_hands_cars.mp4"])
    return [frame.bgr for clip in clips for frame in read_frames(clip, sample(clip, 0.3))]


def jittered(region: Region, random: np.random.Generator) -> Region:
    """A crop as far from the ideal one as the detector's are, half the time in a mirror."""
    x, y, zoom, turn = random.normal(0, [0.03, 0.03, 0.08, 0.13]) * random.choice(
        [0.6, 1, 2], p=[0.4, 0.45, 0.15]
    )
    x, y = region.centre + region.side_px * np.array([x, y])
    side_px = region.side_px * np.exp(0.02 + zoom)
    return replace(
        region, x=x, y=y, side_px=side_px, angle=region.angle + turn, mirrored=random.random() < 0.5
    )


def as_the_detector_frames(joints_m: np.ndarray, random: np.random.Generator) -> np.ndarray:
    region = jittered(region_around(1000 * joints_m + random.normal(0, 2.5, joints_m.shape)), random)
    per_mm = region.axes / region.side_px
    return np.column_stack([1000 * per_mm, 0.5 - per_mm @ region.centre])


def render_shard(photos: list[np.ndarray], seed: int) -> dict[str, np.ndarray]:
    graph, random = read_graph(weights_folder() / LANDMARKS), np.random.default_rng(seed)
    graph.add_outputs(pooled_features(graph))
    network, renderer, columns = (
        CpuNetwork(graph),
        Renderer(load_model(), random, photos=photos),
        defaultdict(list),
    )
    for _ in range(SHARD_RENDERS // 50):
        renders = [renderer.render(as_the_detector_frames, SIZE_PX, random) for _ in range(50)]
        points, presence, _, _, features = network(np.stack([each.bgr for each in renders]))
        columns["features"].extend(features.astype(np.float16))
        columns["points"].extend(points.reshape(-1, 21, 3) / SIZE_PX)
        columns["presence"].extend(presence[:, 0])
        for each in renders:
            columns["joints"].append(np.add(each.joints, [0.5, 0.5, 0]) / SIZE_PX)
            columns["world"].append(each.joints_m)
            columns["visible"].append(each.visible)
            columns["left"].append(each.is_left)
    return {name: np.array(rows) for name, rows in columns.items()}


def load(paths: list[Path]) -> Examples:
    """The renders in which the landmark network sees something of a hand."""
    shards = [np.load(path) for path in paths]
    columns = {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
    seen = columns["presence"] > MIN_PRESENCE
    return {name: torch.from_numpy(column[seen]).float() for name, column in columns.items()}


class Head(nn.Module):
    """The layers of `handmill.detection.builtin.head.with_head`, on standardised inputs."""

    def __init__(self, examples: Examples) -> None:
        super().__init__()
        roots, points = examples["features"].sqrt(), examples["points"].flatten(1)
        self.mean = torch.cat([roots.mean(0), points.mean(0)])
        self.gain = torch.cat([1 / (roots.std(0) + 0.1 * roots.std(0).mean()), torch.full((63,), 20.0)])
        sizes = [len(self.mean), *[WIDTH] * (1 + RESIDUAL_LAYERS), OUTPUTS]
        self.layers = nn.ModuleList(map(nn.Linear, sizes[:-1], sizes[1:]))
        self.layers[-1].weight.data *= 0.1

    def forward(self, batch: Examples) -> HeadOutput:
        inputs = (
            torch.cat([batch["features"].sqrt(), batch["points"].flatten(1)], 1) - self.mean
        ) * self.gain
        if self.training:
            inputs[:, :-63] *= (torch.rand_like(batch["features"]) > DROPOUT) / (1 - DROPOUT)
        with torch.autocast("cpu", torch.bfloat16):
            hidden = self.layers[0](inputs)
            for layer in self.layers[1:-1]:
                hidden = hidden + layer(hidden.relu())
            return HeadOutput.of(self.layers[-1](hidden.relu()).float())

    def weights(self) -> dict[str, np.ndarray]:
        """In 16 bits, with the standardisation folded into the first layer, whose points are in pixels."""
        weights = self.layers.state_dict()
        units = torch.cat([torch.ones(len(self.mean) - 63), torch.full((63,), SIZE_PX)])
        weights["0.weight"] = (weights["0.weight"] * self.gain / units).half()
        weights["0.bias"] = weights["0.bias"] - weights["0.weight"].float() @ (self.mean * units)
        return {name: (array.half() if array.ndim > 1 else array).numpy() for name, array in weights.items()}


def errors(output: HeadOutput, batch: Examples) -> Tensor:
    """Each joint's error along one axis of the crop, and in depth."""
    in_plane = (batch["points"][..., :2] + output.shift - batch["joints"][..., :2]).square().mean(-1)
    return (torch.stack([in_plane, (output.depth - batch["joints"][..., 2]).square()], -1) + 1e-6).sqrt()


def loss(output: HeadOutput, batch: Examples) -> Tensor:
    """A Laplace likelihood in which hard joints count for more than is their due (Seitzer et al.'s β-NLL)."""
    error, spread = errors(output, batch) * SPREAD_PER_ERROR, output.log_spread.exp()
    weight = (0.04 * spread.detach()).rsqrt()
    return (
        2 * (weight * error).mean()
        + 2.4 * (weight[..., 1] * (output.world - batch["world"]).norm(dim=-1)).mean()
        + 0.6 * (error.detach() / spread + output.log_spread).mean()
        + 0.5 * functional.binary_cross_entropy_with_logits(output.visible_logit, batch["visible"])
        + 0.5 * functional.binary_cross_entropy_with_logits(output.left_logit, batch["left"])
    )


def train(examples: Examples) -> Head:
    torch.manual_seed(0)
    head, count = Head(examples), len(examples["left"])
    steps = EPOCHS * count // BATCH
    optimiser = torch.optim.AdamW(
        head.parameters(), LEARNING_RATE, (0.9, 0.98), weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 50, 1 - step / steps)
    )
    for rows in torch.randint(HELD_OUT, count, (steps, BATCH)):
        batch = {name: column[rows] for name, column in examples.items()}
        optimiser.zero_grad()
        loss(head(batch), batch).backward()
        optimiser.step()
        schedule.step()
    report(head.eval(), {name: column[:HELD_OUT] for name, column in examples.items()})
    return head


@torch.no_grad()
def report(head: Head, batch: Examples) -> None:
    output = head(batch)
    error_mm = 1000 * (output.world - batch["world"]).norm(dim=-1).mean()
    visibility = ((output.visible_logit > 0) == batch["visible"]).float().mean()
    side = ((output.left_logit > 0) == batch["left"]).float().mean()
    print(f"Held-out renders: {error_mm:.1f} mm off; visibility {visibility:.1%} and side {side:.1%} right")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
