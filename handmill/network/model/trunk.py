"""The frozen trunk: MediaPipe's landmark network, with the taps that the 3D stage reads."""

import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor

from handmill.detection.builtin.colours import skin_hued_if_gloved
from handmill.detection.builtin.fixed_batch import batched_network
from handmill.detection.builtin.head import features_of, with_outputs
from handmill.detection.builtin.networks import CpuNetwork, Network, read_graph
from handmill.detection.builtin.weights import LANDMARKS, weights_folder

TAPS = ("points", "presence", "right", "world", "pooled", "at_joints")
"""The graph's outputs. The first four are the landmark network's own."""
_loading = threading.Lock()


def trunk_graph(weights: Path | None = None) -> Any:
    graph = read_graph(weights_folder(weights) / LANDMARKS)
    features = features_of(graph)
    return with_outputs(graph, features.pooled, features.at_joints)


def run_trunk(
    bgr: UInt8[np.ndarray, "batch 224 224 3"], device: str = "cpu", weights: Path | None = None
) -> dict[str, Tensor]:
    """The `TAPS`, in the main memory. Several threads may call it at once."""
    with _loading:
        network = _network(device, weights)
    outputs = network(np.stack([skin_hued_if_gloved(crop) for crop in bgr]))
    return dict(zip(TAPS, map(torch.from_numpy, outputs), strict=True))


@cache
def _network(device: str, weights: Path | None) -> Network:
    graph = trunk_graph(weights)
    return CpuNetwork(graph) if device == "cpu" else batched_network(graph, device)
