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
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from handmill.detection.builtin.head import (
    HEAD,
    LAYERS,
    Features,
    HeadOutput,
    features_of,
    head_values,
    with_outputs,
)
from handmill.detection.builtin.landmarks import SIZE_PX, region_around
from handmill.detection.builtin.networks import CpuNetwork, read_graph
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.weights import LANDMARKS, weights_folder
from handmill.hand.model import load_model
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample
from handmill.rendering.renderer import Renderer

SHARDS, SHARD_RENDERS = 20, 5000
EPOCHS, BATCH, LEARNING_RATE, DROPOUT = 12, 256, 2e-3, 0.1
HELD_OUT = 1000
MIN_PRESENCE = 0.1
# A normal error's standard deviation over its mean length along one axis: in the plane, and in depth.
SPREAD_PER_ERROR = torch.tensor([1.128, 1.253])
TORCH_OPS = SimpleNamespace(
    relu=torch.relu, sqrt=torch.sqrt, reduce_mean=torch.mean, reshape=lambda x, shape, _: x.reshape(shape)
)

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
    taps = features_of(graph)
    graph = with_outputs(graph, taps.pooled, taps.at_joints)
    network, renderer = CpuNetwork(graph), Renderer(load_model(), random, photos=photos)
    columns = defaultdict(list)
    for _ in range(SHARD_RENDERS // 50):
        renders = [renderer.render(as_the_detector_frames, SIZE_PX, random) for _ in range(50)]
        points, presence, _, _, pooled, at_joints = network(np.stack([each.bgr for each in renders]))
        columns["features"].extend(pooled.astype(np.float16))
        columns["at_joints"].extend(at_joints.astype(np.float16))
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
    seen = np.concatenate([shard["presence"] for shard in shards]) > MIN_PRESENCE
    return {
        name: torch.from_numpy(np.concatenate([shard[name] for shard in shards])[seen]) for name in shards[0]
    }


def batch_of(examples: Examples, rows: Tensor | slice) -> Examples:
    return {name: column[rows].float() for name, column in examples.items()}


class Layer(nn.Module):
    """A linear layer. Given a sample of its inputs, it standardises them."""

    def __init__(self, name: str, inputs: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = nn.Linear(*LAYERS[name]).parameters()
        self.mean, self.gain, self.dropout = None, None, DROPOUT * (name == "pooled")
        if inputs is not None:
            rows = inputs.flatten(0, -2)
            self.mean, self.gain = rows.mean(0), 1 / (rows.std(0) + 0.1 * rows.std(0).mean())
        if name in ("own", "detail"):  # Each joint has a bias of its own, which tells it apart.
            self.bias = nn.Parameter(0.1 * torch.randn(21, len(self.bias)))
        if name in ("coarse", "fine"):
            self.weight.data *= 0.1

    def forward(self, values: Tensor) -> Tensor:
        if self.gain is not None:
            values = torch.addcmul(-self.mean * self.gain, values, self.gain)
        if self.training and self.dropout:
            values = values * (torch.rand_like(values) > self.dropout) / (1 - self.dropout)
        return functional.linear(values.bfloat16(), self.weight.bfloat16()) + self.bias.bfloat16()

    def folded(self) -> dict[str, Tensor]:
        """With the standardisation folded in, and the matrix in 16 bits."""
        if self.gain is None:
            return {"weight": self.weight.half(), "bias": self.bias}
        weight = (self.weight * self.gain).half()
        return {"weight": weight, "bias": self.bias - weight.float() @ self.mean}


class Head(nn.Module):
    def __init__(self, sample: Examples) -> None:
        super().__init__()
        pooled, points, at_joints = self.features(sample)
        inputs = {"pooled": pooled.sqrt(), "points": points, "own": at_joints, "usual": at_joints}
        self.layers = nn.ModuleDict({name: Layer(name, inputs.get(name)) for name in LAYERS})

    @staticmethod
    def features(batch: Examples) -> Features:
        return Features(batch["features"], SIZE_PX * batch["points"].flatten(1), batch["at_joints"])

    def forward(self, batch: Examples) -> HeadOutput:
        values = head_values(TORCH_OPS, lambda name, x: self.layers[name](x), self.features(batch))
        return HeadOutput.of(values.float())

    def weights(self) -> dict[str, np.ndarray]:
        return {
            f"{name}.{part}": array.detach().numpy()
            for name, layer in self.layers.items()
            for part, array in layer.folded().items()
        }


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
    head, count = Head(batch_of(examples, slice(SHARD_RENDERS))), len(examples["left"])
    steps = EPOCHS * count // BATCH
    optimiser = torch.optim.AdamW(
        head.parameters(), LEARNING_RATE, (0.9, 0.98), weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 50, 1 - step / steps)
    )
    for rows in torch.randint(HELD_OUT, count, (steps, BATCH)):
        batch = batch_of(examples, rows)
        optimiser.zero_grad()
        loss(head(batch), batch).backward()
        optimiser.step()
        schedule.step()
    report(head.eval(), batch_of(examples, slice(HELD_OUT)))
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
