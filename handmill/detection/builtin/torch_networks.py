"""The same networks in torch, a whole batch at a time, for CUDA."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8
from torch import Tensor
from torch.nn import functional

from handmill.devices import torch_device

Attributes = dict[str, Any]


def _convolve(attributes: Attributes, image: Tensor, kernel: Tensor) -> Tensor:
    (top, left), (bottom, right) = attributes["pads_begin"], attributes["pads_end"]
    groups = len(kernel) if kernel.ndim == 5 else 1
    padded = functional.pad(image, (left, right, top, bottom)) if bottom or right else image
    return functional.conv2d(
        padded, kernel.flatten(0, kernel.ndim - 4), stride=attributes["strides"], groups=groups
    )


def _pad(_: Attributes, values: Tensor, before: list[int], after: list[int], fill: Tensor) -> Tensor:
    return functional.pad(
        values, [size for axis in zip(before[::-1], after[::-1], strict=True) for size in axis]
    )


def _depth_to_space(attributes: Attributes, image: Tensor) -> Tensor:
    block = attributes["block_size"]
    return functional.pixel_shuffle(image.unflatten(1, (block**2, -1)).transpose(1, 2).flatten(1, 2), block)


def _unsqueeze(_: Attributes, values: Tensor, axes: list[int]) -> Tensor:
    for axis in sorted(axes):
        values = values.unsqueeze(axis)
    return values


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, a, b: a + b,
    "Clamp": lambda attributes, x: x.clamp(attributes["min"], attributes["max"]),
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Convert": lambda _, x: x.float(),
    "Convolution": _convolve,
    "DepthToSpace": _depth_to_space,
    "GridSample": lambda _, x, grid: functional.grid_sample(x, grid, "bilinear", "border", False),
    "GroupConvolution": _convolve,
    "Interpolate": lambda _, x, size, axes: functional.interpolate(x, size, mode="bilinear"),
    "MatMul": lambda _, x, weights: x @ weights.T,
    "MaxPool": lambda attributes, x: functional.max_pool2d(x, attributes["kernel"], attributes["strides"]),
    "Multiply": lambda _, a, b: a * b,
    "PRelu": lambda _, x, slopes: functional.prelu(x, slopes.flatten()),
    "Pad": _pad,
    "ReduceMean": lambda attributes, x, axes: x.mean(axes, attributes["keep_dims"]),
    "Relu": lambda _, x: x.relu(),
    # The graph is written for one crop, so the first axis is left free for the batch.
    "Reshape": lambda attributes, x, _: x.reshape(-1, *attributes["output_shape"][1:]),
    "Result": lambda _, x: x,
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Sqrt": lambda _, x: x.sqrt(),
    "Subtract": lambda _, a, b: a - b,
    "Transpose": lambda _, x, axes: x.permute(axes),
    "Unsqueeze": _unsqueeze,
}


class TorchNetwork:
    """Replays the graph of a network file, with all that does not depend on the crops worked out once."""

    def __init__(self, graph: Any, device: str) -> None:
        self._device = torch_device(device)
        self._input = graph.get_parameters()[0].name
        self._outputs = [result.name for result in graph.get_results()]
        self._constants: dict[str, Any] = {}
        self._steps: list[tuple[str, Callable[..., Tensor], Attributes, list[str]]] = []
        for node in graph.get_ordered_ops():
            if node.name != self._input:
                self._add(node)
        last_use = {source: name for name, _, _, sources in self._steps for source in sources}
        self._spent_after = {step[0]: {s for s in step[3] if last_use[s] == step[0]} for step in self._steps}

    def __call__(self, crops: UInt8[np.ndarray, "batch side side 3"]) -> list[np.ndarray]:
        values = {**self._constants, self._input: torch.from_numpy(crops).to(self._device)}
        for name, operation, attributes, sources in self._steps:
            values[name] = operation(attributes, *(values[source] for source in sources))
            for source in self._spent_after[name]:
                del values[source]
        return [values[name].cpu().numpy() for name in self._outputs]

    def _add(self, node: Any) -> None:
        kind, sources = node.get_type_name(), [value.get_node().name for value in node.input_values()]
        attributes = (
            {} if kind == "Constant" else node.get_attributes() | {"output_shape": list(node.output(0).shape)}
        )
        if kind == "Constant":
            is_shape = node.data.dtype.kind == "i"
            self._constants[node.name] = (
                node.data.tolist() if is_shape else torch.tensor(node.data, device=self._device)
            )
        elif all(source in self._constants for source in sources):
            self._constants[node.name] = _OPERATIONS[kind](attributes, *map(self._constants.get, sources))
        else:
            self._steps.append((node.name, _OPERATIONS[kind], attributes, sources))
