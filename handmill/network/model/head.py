"""The detector's 3D stage in torch, where it can learn."""

from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from handmill.detection.builtin.head import LAYERS, Features, HeadOutput, head_values

_DROPOUT = 0.1
_TORCH_OPS = SimpleNamespace(
    relu=torch.relu, sqrt=torch.sqrt, reduce_mean=torch.mean, reshape=lambda x, shape, _: x.reshape(shape)
)


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._by_name = {name: _Layer(name) for name in LAYERS}
        self.layers = nn.ModuleDict(self._by_name)

    def forward(self, features: Features) -> HeadOutput:
        values = head_values(_TORCH_OPS, lambda name, inputs: self.layers[name](inputs), features)
        return HeadOutput.of(values.float())

    @torch.no_grad()
    def start(self, sample: Features, weights: Mapping[str, np.ndarray] | None = None) -> None:
        """Standardise inputs like the sample's, and compute what these `weights` of the detector's do."""
        layers = self._by_name
        inputs = {"pooled": sample.pooled.sqrt(), "points": sample.points}
        for name, values in (inputs | {"own": sample.at_joints, "usual": sample.at_joints}).items():
            layer, rows = layers[name], values.flatten(0, -2)
            layer.mean.copy_(rows.mean(0))
            layer.gain.copy_(1 / (rows.std(0) + 0.1 * rows.std(0).mean()))
        if weights is None:
            return
        for name, layer in layers.items():
            matrix, bias = (
                torch.tensor(weights[f"{name}.{part}"]).to(layer.mean) for part in ("weight", "bias")
            )
            layer.weight.copy_(matrix / layer.gain)
            layer.bias.copy_(bias + matrix @ layer.mean)

    @torch.no_grad()
    def weights(self) -> dict[str, np.ndarray]:
        """As the detector takes them: with the standardisation folded in, and the matrices in 16 bits."""
        arrays: dict[str, Tensor] = {}
        for name, layer in self._by_name.items():
            matrix = (layer.weight * layer.gain).half()
            arrays |= {f"{name}.weight": matrix, f"{name}.bias": layer.bias - matrix.float() @ layer.mean}
        return {name: array.cpu().numpy() for name, array in arrays.items()}


class _Layer(nn.Module):
    """A linear layer. One that reads the trunk first standardises its inputs."""

    mean: Tensor
    gain: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.weight, self.bias = nn.Linear(*LAYERS[name]).parameters()
        self.reads_trunk, self.drops = name in ("pooled", "points", "own", "usual"), name == "pooled"
        self.register_buffer("mean", torch.zeros(LAYERS[name][0]))
        self.register_buffer("gain", torch.ones(LAYERS[name][0]))
        if name in ("own", "detail"):  # Each joint has a bias of its own, which tells it apart.
            self.bias = nn.Parameter(0.1 * torch.randn(21, len(self.bias)))
        if name in ("coarse", "fine"):
            self.weight.data *= 0.1

    def forward(self, values: Tensor) -> Tensor:
        if self.reads_trunk:
            values = torch.addcmul(-self.mean * self.gain, values, self.gain)
        if self.training and self.drops:  # quicker than torch's own dropout on a CPU
            values = values * (torch.rand_like(values) > _DROPOUT) / (1 - _DROPOUT)
        products = functional.linear(values, self.weight)
        return products + self.bias.to(products.dtype)
