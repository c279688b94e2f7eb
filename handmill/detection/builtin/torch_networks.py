"""The same networks in torch, a whole batch at a time."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Shaped, UInt8
from torch import Tensor

from handmill.detection.builtin.layers import OPERATIONS, Layers
from handmill.devices import torch_device


class TorchNetwork:
    """Runs an OpenVINO model, or its `Layers`. With `half`, the feature maps have 16 bits."""

    def __init__(self, graph: Any, device: str, *, half: bool = False) -> None:
        self.device = torch_device(device)
        self.graph = graph if isinstance(graph, Layers) else Layers.of(graph)
        layers = self.graph.layers
        of_maps = {
            name for layer in layers if layer.kind in ("Convolution", "PRelu") for name in layer.inputs
        }
        self._constants = {
            name: _placed(value, self.device, half and name in of_maps)
            for name, value in self.graph.constants.items()
        }
        last_use = {name: layer.name for layer in layers for name in layer.inputs}
        self._spent_after = {
            layer.name: {name for name in layer.inputs if last_use[name] == layer.name}
            - {*self.graph.outputs}
            for layer in layers
        }

    def __call__(self, crops: UInt8[np.ndarray, "batch side side 3"]) -> list[np.ndarray]:
        return [output.cpu().numpy() for output in self.forward(torch.from_numpy(crops).to(self.device))]

    def forward(self, crops: Shaped[Tensor, "batch side side 3"]) -> list[Tensor]:
        """From BGR levels of 0 to 255, as bytes or floats, to the outputs in float32."""
        values = {**self._constants, self.graph.input: crops}
        for layer in self.graph.layers:
            inputs = (values[name] for name in layer.inputs)
            values[layer.name] = OPERATIONS[layer.kind](layer.attributes, *inputs)
            for name in self._spent_after[layer.name]:
                del values[name]
        return [values[name].float() for name in self.graph.outputs]


def _placed(constant: Any, device: torch.device, half: bool) -> Any:
    if not isinstance(constant, Tensor):
        return constant
    if not half:
        return constant.to(device)
    # Crops come with their channels last, and 16-bit convolutions are fastest if it stays so.
    layout = torch.channels_last if constant.ndim == 4 else torch.contiguous_format
    return constant.to(device, torch.float16, memory_format=layout)
