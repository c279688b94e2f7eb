"""The inputs of gpu.py, made on the spot or packed for a machine without a network.

OpenVINO is too large to take along, so a packed folder has the networks as plain layers, and torch stands in
for the CPU's runtime. They are pickled: use only a folder that you packed yourself.
"""

import gzip
import importlib.util
import pickle
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import numpy as np

TRUNK = "trunk"  # the mesh network's, which is a graph beside the detector's
# What these paths import, and an image with torch, timm, numba-cuda, OpenCV and PyArrow is likely to lack.
_LIGHT_PACKAGES = ("array-api-compat", "platformdirs", "pydantic")
_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")


@dataclass
class Kit:
    """What the parts share. `scratch` outlasts each one's process."""

    device: str
    small: bool
    scratch: Path
    weights: Path | None
    packed: Path | None

    def __post_init__(self) -> None:
        if self.packed:
            sys.path.append(str(self.packed / "packages"))
            if not importlib.util.find_spec("openvino"):  # the detector imports it, but need not call it
                sys.modules["openvino"] = Mock()

    def median_s(self, work: Callable[[], object]) -> float:
        """Of work that is warm, and that waits for the device."""
        return statistics.median(timeit.repeat(work, number=1, repeat=1 if self.small else 5))

    def dataset(self) -> str:
        """The demo clip's hands."""
        if not (folder := (self.packed or self.scratch) / "dataset").exists():
            _write_dataset(folder)
        return str(folder)

    def footage(self) -> np.ndarray:
        """The demo clip's frames."""
        if not (file := self.scratch / "footage.npy").exists():
            from handmill.hand.model import load_model
            from handmill.hand.synthetic import demo_clip

            np.save(file, demo_clip(load_model()).frames)
        return np.load(file)

    def graph(self, name: str) -> Any:
        if self.packed:
            return pickle.loads(gzip.decompress((self.packed / f"{name}.gz").read_bytes()))
        return _graph(name, self.weights)

    def cpu_network(self, name: str, *, exact: bool = False) -> Any:
        from handmill.detection.builtin.networks import CpuNetwork
        from handmill.detection.builtin.torch_networks import TorchNetwork

        graph = self.graph(name)
        return TorchNetwork(graph, "cpu") if self.packed else CpuNetwork(graph, exact=exact)


def pack(folder: Path, weights: Path | None, python: str | None) -> None:
    from handmill.detection.builtin.layers import Layers
    from handmill.detection.builtin.loading import NETWORKS

    _write_dataset(folder / "dataset")
    for name in (*NETWORKS, TRUNK):
        layers = pickle.dumps(Layers.of(_graph(name, weights)))
        (folder / f"{name}.gz").write_bytes(gzip.compress(layers, compresslevel=1))
    if python:
        target = ["--target", str(folder / "packages"), "--python-version", python, "--only-binary=:all:"]
        platforms = [f"--platform={each}" for each in _PLATFORMS]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, *target, *platforms, *_LIGHT_PACKAGES], check=True)


def _graph(name: str, weights: Path | None) -> Any:
    from handmill.detection.builtin.loading import graph_of
    from handmill.detection.builtin.weights import weights_folder
    from handmill.network.model.trunk import trunk_graph

    return trunk_graph(weights) if name == TRUNK else graph_of(weights_folder(weights), name)


def _write_dataset(folder: Path) -> None:
    from tests.network.building import build

    build(folder, right=range(64))
