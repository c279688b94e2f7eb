"""A network's graph as plain data, and what each kind of its operations is in torch."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]


def _convolve(attributes: Attributes, image: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    (top, left), (bottom, right) = attributes["pads_begin"], attributes["pads_end"]
    image = image.to(kernel.dtype)
    if (top, left) != (bottom, right):  # A convolution pads both sides alike, and then without a copy.
        image, top, left = functional.pad(image, (left, right, top, bottom)), 0, 0
    groups = image.shape[1] // kernel.shape[1]
    return functional.conv2d(image, kernel, bias, attributes["strides"], (top, left), groups=groups)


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


# Feature maps may be in 16 bits. What is pooled or sampled from them is in 32.
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, a, b: a + b,
    "Clamp": lambda attributes, x: x.clamp(attributes["min"], attributes["max"]),
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Convert": lambda _, x: x.float(),
    "Convolution": _convolve,
    "DepthToSpace": _depth_to_space,
    "GridSample": lambda _, x, grid: functional.grid_sample(x.float(), grid, "bilinear", "border", False),
    "Interpolate": lambda _, x, size, axes: functional.interpolate(x, size, mode="bilinear"),
    "MatMul": lambda _, x, weights, bias=None: functional.linear(x, weights, bias),
    "MaxPool": lambda attributes, x: functional.max_pool2d(x, attributes["kernel"], attributes["strides"]),
    "Multiply": lambda _, a, b: a * b,
    "PRelu": lambda _, x, slopes: functional.prelu(x, slopes.flatten()),
    "Pad": _pad,
    "ReduceMean": lambda attributes, x, axes: x.float().mean(axes, attributes["keep_dims"]),
    "Relu": lambda _, x: x.relu(),
    # The graph is written for one crop, so the first axis is left free for the batch.
    "Reshape": lambda attributes, x, _: x.reshape(-1, *attributes["output_shape"][1:]),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Sqrt": lambda _, x: x.sqrt(),
    "Subtract": lambda _, a, b: a - b,
    "Transpose": lambda _, x, axes: x.permute(axes),
    "Unsqueeze": _unsqueeze,
}


@dataclass(frozen=True)
class Layer:
    """It computes the value `name` from the values that `inputs` name, by one of `OPERATIONS`."""

    name: str
    kind: str
    attributes: Attributes
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Layers:
    """A network in the order of its work. The shapes are for one crop, and have no batch axis."""

    input: str
    input_shape: tuple[int, ...]
    layers: list[Layer]
    constants: dict[str, Any]
    outputs: list[str]
    output_shapes: list[tuple[int, ...]]

    @classmethod
    def of(cls, graph: Any) -> "Layers":
        """From an OpenVINO model, with all that does not depend on the crops worked out."""
        outputs = [result.input_value(0).get_node().name for result in graph.get_results()]
        layers, constants = _with_constants_folded(graph)
        layers = _with_biases_folded(layers, constants, outputs)
        return cls(
            graph.get_parameters()[0].name,
            tuple(graph.input().shape)[1:],
            layers,
            {name: constants[name] for layer in layers for name in layer.inputs if name in constants},
            outputs,
            [tuple(output.shape)[1:] for output in graph.outputs],
        )


def _with_constants_folded(graph: Any) -> tuple[list[Layer], dict[str, Any]]:
    layers, constants = [], {}
    for node in graph.get_ordered_ops():
        kind, inputs = node.get_type_name(), tuple(value.get_node().name for value in node.input_values())
        if kind == "Constant":
            is_shape = node.data.dtype.kind == "i"
            constants[node.name] = node.data.tolist() if is_shape else torch.tensor(node.data)
        elif kind not in ("Parameter", "Result"):
            attributes = node.get_attributes() | {"output_shape": list(node.output(0).shape)}
            if kind == "GroupConvolution":
                kind, constants[inputs[1]] = "Convolution", constants[inputs[1]].flatten(0, 1)
            if all(name in constants for name in inputs):
                constants[node.name] = OPERATIONS[kind](attributes, *map(constants.get, inputs))
            else:
                layers.append(Layer(node.name, kind, attributes, inputs))
    return layers, constants


def _with_biases_folded(layers: list[Layer], constants: dict[str, Any], outputs: list[str]) -> list[Layer]:
    """A constant that is added to each channel of a product becomes its bias, unless it is all zeros."""
    uses = Counter([*outputs, *(name for layer in layers for name in layer.inputs)])
    folded: dict[str, Layer] = {}
    for layer in layers:
        product = folded.get(layer.inputs[0])
        if product and uses[product.name] == 1 and (bias := _bias(product, layer, constants)) is not None:
            constants[name := f"{layer.name}.bias"] = bias
            inputs = (*product.inputs, name) if bias.any() else product.inputs
            layer = replace(folded.pop(product.name), name=layer.name, inputs=inputs)
        folded[layer.name] = layer
    return list(folded.values())


def _bias(product: Layer, following: Layer, constants: dict[str, Any]) -> Tensor | None:
    if product.kind not in ("Convolution", "MatMul") or len(product.inputs) > 2 or following.kind != "Add":
        return None
    added, axis = constants.get(following.inputs[1]), -3 if product.kind == "Convolution" else -1
    channels = len(constants[product.inputs[1]])
    if added is None or added.ndim < -axis or not added.numel() == added.shape[axis] == channels:
        return None
    return added.flatten()
