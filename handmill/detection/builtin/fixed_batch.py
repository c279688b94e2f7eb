"""A network on a GPU: always at one batch size, as one CUDA graph.

cuDNN and cuBLAS choose their kernels by the batch size, and kernels round differently. With several sizes, a
crop's result would depend on how many other threads happened to be waiting.
"""

import math
import threading
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from handmill.detection.builtin.batching import Batcher
from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.torch_networks import TorchNetwork

BATCH = 16  # whole tiles of a matrix product, whose leftover rows would round differently
_capturing = threading.Lock()  # torch captures one graph at a time in a process


def batched_network(graph: Any, device: str, size: int = BATCH) -> Network:
    """For any number of threads and crops. On a GPU, convolutions keep the 16 bits of the networks' files."""
    network = TorchNetwork(graph, device, half=device != "cpu")
    return Batcher(FixedBatch(network, size), network.graph.input_shape, size)


class FixedBatch:
    """For one thread, and up to `size` crops: an upload, a launch, and a download that waits for both."""

    def __init__(self, network: TorchNetwork, size: int) -> None:
        self._network = network
        self._crops = torch.zeros(size, *network.graph.input_shape, dtype=torch.uint8, device=network.device)
        self._run = _captured(self._forward, network.device) if self._crops.is_cuda else self._forward

    def __call__(self, crops: UInt8[np.ndarray, "batch side side 3"]) -> list[np.ndarray]:
        self._crops[: len(crops)].copy_(torch.from_numpy(crops), non_blocking=True)
        rows = self._run()[: len(crops)].cpu().numpy()
        shapes = self._network.graph.output_shapes
        outputs = np.split(rows, list(accumulate(map(math.prod, shapes[:-1]))), axis=1)
        return [output.reshape(-1, *shape) for output, shape in zip(outputs, shapes, strict=True)]

    def _forward(self) -> Float[Tensor, "size values"]:
        return torch.cat([output.flatten(1) for output in self._network.forward(self._crops)], 1)


def _captured(run: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`run` as a CUDA graph, which reads and writes the same memory each time. Its inputs must live on."""
    with _capturing, torch.cuda.device(device):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run()  # cuDNN and cuBLAS set themselves up on their first call, which a graph may not hold
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = run()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
