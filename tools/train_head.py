"""Train handmill/detection/builtin/head.npz, the built-in detector's 3D stage, on rendered hands.

    python tools/train_head.py DATA/videos CACHE [SHARDS]

Backgrounds are procedural, or cut from Intel's sample videos (CC BY 4.0): `asl/` and `no_hands_cars.mp4`.
The landmark network's features of each shard of 5,000 renders are kept in CACHE, and are made only once.
Run tools/measure_detector.py afterwards.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from handmill.detection.builtin.head import (
    HEAD,
)
from handmill.detection.builtin.landmarks import SIZE_PX, region_around
from handmill.detection.builtin.networks import CpuNetwork
from handmill.hand.model import load_model
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample
from handmill.network.data.features import MIN_PRESENCE, Views, jittered
from handmill.network.model.head import Head
from handmill.network.model.trunk import TAPS, trunk_graph
from handmill.network.model.trunk_network import features_in
from handmill.network.training.trunk_losses import head_loss
from handmill.rendering.renderer import Renderer

SHARDS, SHARD_RENDERS = 20, 5000
EPOCHS, BATCH, LEARNING_RATE = 12, 256, 2e-3
HELD_OUT = 1000


def main(videos: Path, cache: Path, shards: int = SHARDS) -> None:
    paths = [cache / f"renders_{seed:03}.npz" for seed in range(shards)]
    for seed, path in enumerate(paths):
        if not path.exists():
            np.savez(path, **render_shard(backgrounds(videos), seed))
    np.savez_compressed(HEAD, **train(load(paths)).weights())


def backgrounds(videos: Path) -> list[np.ndarray]:
    clips = map(probe, [*sorted((videos / "asl").iterdir()), videos / "no_hands_cars.mp4"])
    return [frame.bgr for clip in clips for frame in read_frames(clip, sample(clip, 0.3))]


def as_the_detector_frames(joints_m: np.ndarray, random: np.random.Generator) -> np.ndarray:
    region = jittered(region_around(1000 * joints_m + random.normal(0, 2.5, joints_m.shape)), random)
    per_mm = region.axes / region.side_px
    return np.column_stack([1000 * per_mm, 0.5 - per_mm @ region.centre])


def render_shard(photos: list[np.ndarray], seed: int) -> dict[str, np.ndarray]:
    network, random = CpuNetwork(trunk_graph()), np.random.default_rng(seed)
    renderer, columns = Renderer(load_model(), random, photos=photos), defaultdict(list)
    for _ in range(SHARD_RENDERS // 50):
        renders = [renderer.render(as_the_detector_frames, SIZE_PX, random) for _ in range(50)]
        taps = dict(zip(TAPS, network(np.stack([each.bgr for each in renders])), strict=True))
        for name in ("pooled", "at_joints"):
            columns[name].extend(taps[name].astype(np.float16))
        columns["points"].extend(taps["points"])
        columns["presence"].extend(taps["presence"][:, 0])
        for each in renders:
            columns["joints"].append(np.add(each.joints, [0.5, 0.5, 0]) / SIZE_PX)
            columns["joints_m"].append(each.joints_m)
            columns["visibility"].append(each.visible)
            columns["is_left"].append(each.is_left)
    return {name: np.array(rows) for name, rows in columns.items()}


def load(paths: list[Path]) -> Views:
    """The renders in which the landmark network sees something of a hand."""
    shards = [np.load(path) for path in paths]
    seen = np.concatenate([shard["presence"] for shard in shards]) > MIN_PRESENCE
    views = {
        name: torch.from_numpy(np.concatenate([shard[name] for shard in shards])[seen]) for name in shards[0]
    }
    return views | {"weights": torch.ones(seen.sum(), 21), "is_rendered": torch.ones(seen.sum())}


def batch_of(views: Views, rows: Tensor | slice) -> Views:
    return {name: column[rows].float() for name, column in views.items()}


def train(views: Views) -> Head:
    torch.manual_seed(0)
    head, count = Head(), len(views["is_left"])
    head.start(features_in(batch_of(views, slice(SHARD_RENDERS))))
    steps = EPOCHS * count // BATCH
    optimiser = torch.optim.AdamW(
        head.parameters(), LEARNING_RATE, (0.9, 0.98), weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 50, 1 - step / steps)
    )
    for rows in torch.randint(HELD_OUT, count, (steps, BATCH)):
        batch = batch_of(views, rows)
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            output = head(features_in(batch))
        head_loss(output, batch).backward()
        optimiser.step()
        schedule.step()
    report(head.eval(), batch_of(views, slice(HELD_OUT)))
    return head


@torch.no_grad()
def report(head: Head, batch: Views) -> None:
    output = head(features_in(batch))
    error_mm = 1000 * (output.world - batch["joints_m"]).norm(dim=-1).mean()
    visibility = ((output.visible_logit > 0) == batch["visibility"]).float().mean()
    side = ((output.left_logit > 0) == batch["is_left"]).float().mean()
    print(f"Held-out renders: {error_mm:.1f} mm off; visibility {visibility:.1%} and side {side:.1%} right")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
