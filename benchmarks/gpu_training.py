"""The mesh network's parts of gpu.py. The paper's encoder starts from random weights, to need no download."""

import time
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, get_args
from unittest import mock

import harness
import numpy as np
import torch
from gpu_kit import TRUNK, Kit

from handmill.hand.metrics import mpjpe
from handmill.network.checkpoint import Checkpoint, Description
from handmill.network.model import trunk
from handmill.network.model.network import Crops
from handmill.network.settings import Preset, Training
from handmill.network.training.run import train
from handmill.storage.dataset import Dataset
from handmill.storage.schema import to_numpy
from handmill.storage.tables import read_table

_STEPS, _HANDS = 12, 128
_MOST_LOSS_APART = 0.1  # the devices differ in their precision, and in what they drop out
_MOST_APART = 0.01  # of a hand's size


def training(kit: Kit) -> harness.Rows:
    """A step of each preset, and its mean loss over the first steps from the same seed."""
    rows = {}
    for preset in _presets(kit):
        runs = {device: _train(kit, preset, device) for device in dict.fromkeys([kit.device, "cpu"])}
        (step_ms, loss), (cpu_ms, cpu_loss) = runs[kit.device], runs["cpu"]
        rows[preset] = {"ms": step_ms, "cpu_path_ms": cpu_ms, "loss": loss, "cpu_path_loss": cpu_loss}
        rows[preset]["agrees"] = abs(loss / cpu_loss - 1) < _MOST_LOSS_APART
    return rows


def prediction(kit: Kit) -> harness.Rows:
    """From stored crops to meshes, with each preset's network after a few steps."""
    dataset, rows = Dataset.open(kit.dataset()), {}
    names = ["image", "crop", "is_left", "K", "joints_2d"]
    table = read_table(dataset.folder, dataset.ledger.batches[0].file("hands"), names)
    chosen = np.arange(2 if kit.small else _HANDS) % len(table)
    hands = Crops.of({name: to_numpy(table, name)[chosen] for name in names})
    for preset in _presets(kit):
        if not (run := kit.scratch / f"{preset}-cpu").exists():
            _train(kit, preset, "cpu")
        on_device, on_cpu = (
            partial(Checkpoint.load(run).network.to(device).in_frames, hands)
            for device in (kit.device, "cpu")
        )
        with _own_trunk(kit):
            ours, theirs = on_device(), on_cpu()
        apart = (mpjpe(ours, theirs) / np.ptp(theirs, axis=1).max(axis=1)).max()
        rates = {"hands_per_s": on_device, "cpu_path": on_cpu}
        rows[preset] = {name: len(chosen) / kit.median_s(work) for name, work in rates.items()}
        rows[preset] |= {"apart": apart, "agrees": apart < _MOST_APART}
    return rows


def _own_trunk(kit: Kit) -> AbstractContextManager:
    """From the kit, and on the CPU in float32, since its 16 bits are coarser than a GPU's."""
    graph, on_cpu = (lambda _: kit.graph(TRUNK)), (lambda _: kit.cpu_network(TRUNK, exact=True))
    return mock.patch.multiple(trunk, trunk_graph=graph, CpuNetwork=on_cpu)


def _presets(kit: Kit) -> tuple[str, ...]:
    return (Training().preset,) if kit.small else get_args(Preset)


def _train(kit: Kit, preset: Any, device: str) -> tuple[float, float]:
    """The median step in milliseconds, and the mean loss."""
    times_s = []

    def note(_: Description) -> None:
        torch.get_device_module(device).synchronize(device)
        times_s.append(time.perf_counter())

    size = {"batch_size": 2, "max_steps": 2} if kit.small else {"max_steps": _STEPS}
    settings = Training(preset=preset, device=device, pretrained=preset != "paper", **size)
    with _own_trunk(kit):
        history = train([kit.dataset()], kit.scratch / f"{preset}-{device}", settings, note).history
    return 1000 * np.median(np.diff(times_s)), np.mean([sum(point.losses.values()) for point in history])
