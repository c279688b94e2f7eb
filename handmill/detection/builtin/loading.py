"""From the networks' files to functions of crops, on a CPU or a GPU."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from handmill.detection.builtin.compiled import CachedNetwork
from handmill.detection.builtin.head import with_head
from handmill.detection.builtin.networks import CpuNetwork, Network, read_graph, resized
from handmill.detection.builtin.palms import SIZES_PX, SMALL_PALM
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS, LANDMARKS, PALM, SHA256

NETWORKS = (*SHA256, SMALL_PALM)

Head = Mapping[str, np.ndarray]
"""The weights of another 3D stage than the shipped one."""


def load_networks(
    folder: Path, files: Iterable[str], device: str, head: Head | None = None
) -> dict[str, Network]:
    """Those of the `files`, by their names, and the small palm network."""
    return {name: _load(folder, name, device, head) for name in (*files, SMALL_PALM)}


def graph_of(folder: Path, name: str, head: Head | None = None) -> Any:
    """One of `NETWORKS` as an OpenVINO model."""
    if name == SMALL_PALM:
        return resized(graph_of(folder, PALM), SIZES_PX[name])
    graph = read_graph(folder / name, outputs=2 if name == BODY_LANDMARKS else None, signed=name == BODY)
    return with_head(graph, head) if name == LANDMARKS else graph


def _load(folder: Path, name: str, device: str, head: Head | None) -> Network:
    """A GPU has its networks at once, since a CUDA graph is captured before other threads use the GPU."""
    make_graph = partial(graph_of, folder, name, head)
    if device == "cpu":
        return CpuNetwork(make_graph()) if head and name == LANDMARKS else CachedNetwork(name, make_graph)
    from handmill.detection.builtin.fixed_batch import batched_network

    return batched_network(make_graph(), device)
