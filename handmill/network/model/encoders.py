"""From a picture to 64 latent values."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handmill.errors import UsageError
from handmill.network.settings import Recipe

LATENT = 64
_LATENT_GAIN = 3  # brings landmarks to about unit variance


class Votes(NamedTuple):
    """Where the joints are, and how much each cell of the feature map had to say. The view spans [-1, 1]."""

    landmarks: Float[Tensor, "batch 21 3"]
    log_weights: Float[Tensor, "batch 21 cells"]
    cells: Float[Tensor, "2 cells"]


class Encoding(NamedTuple):
    latent: Float[Tensor, "batch 64"]
    votes: Votes | None = None


def make_encoder(recipe: Recipe, pretrained: bool = False, weights: Path | None = None) -> nn.Module:
    """`weights` is a file that stands in for the download."""
    options: dict[str, Any] = {"pretrained": pretrained or weights is not None}
    if weights:
        if weights.suffix != ".safetensors" or not weights.expanduser().is_file():
            raise UsageError(f"{weights} is not a .safetensors file")
        options["pretrained_cfg_overlay"] = {"file": str(weights.expanduser())}
    if recipe.head == "pooled":
        return PooledEncoder(recipe.encoder, options)
    encoder = LandmarkEncoder(recipe.encoder, options)
    if recipe.pretrained:
        encoder.freeze_first_stage()
    return encoder


class PooledEncoder(nn.Module):
    """The paper's: a classification network whose last layer has 64 outputs."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__()
        self.backbone = _backbone(name, num_classes=LATENT, **options)

    def forward(self, images: Float[Tensor, "batch 3 side side"]) -> Encoding:
        return Encoding(self.backbone(images).float())


class LandmarkEncoder(nn.Module):
    """Each cell of the feature map votes for the 21 joints, whose positions are 63 of the latent values.

    A pooled network has to learn from examples that a moved hand means a moved mesh. This one starts out so,
    and needs far fewer of them. It leaves out the backbone's last stage.
    """

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__()
        self.backbone = _backbone(name, features_only=True, out_indices=[-2], **options)
        self.head = nn.Conv2d(self.backbone.feature_info.channels()[0], 21 * 4 + 1, 1)
        nn.init.normal_(self.head.weight, std=1e-3)

    def forward(self, images: Float[Tensor, "batch 3 side side"]) -> Encoding:
        [features] = self.backbone(images)
        with torch.autocast(images.device.type, enabled=False):
            maps = self.head(features.float()).flatten(2)
            ballots = maps[:, 1:].unflatten(1, (21, 4))
            side = features.shape[-1]
            centres = (torch.arange(side, device=maps.device) * 2 + 1) / side - 1
            cells = torch.stack(torch.meshgrid(centres, centres, indexing="xy")).flatten(1)
            log_weights = ballots[:, :, 0].log_softmax(-1)
            positions = ballots[:, :, 1:] / 4 + nn.functional.pad(cells, (0, 0, 0, 1))
            landmarks = (positions * log_weights.exp()[:, :, None]).sum(-1)
            latent = torch.cat([landmarks.flatten(1) * _LATENT_GAIN, maps[:, :1].mean(-1)], 1)
        return Encoding(latent, Votes(landmarks, log_weights, cells))

    def freeze_first_stage(self) -> None:
        last = self.backbone.feature_info.get("module", -4) + "."
        named = list(self.backbone.named_parameters())
        count = max((index + 1 for index, (name, _) in enumerate(named) if name.startswith(last)), default=0)
        for _, parameter in named[:count]:
            parameter.requires_grad_(False)


def _backbone(name: str, **options: Any) -> Any:
    timm = _timm()
    if not timm.is_model(name):
        raise UsageError(f"timm has no model {name!r}")
    try:
        return timm.create_model(name, **options)
    except Exception as error:  # timm, the hub's client and safetensors share no class of error
        raise UsageError(
            f"cannot load the encoder {name}: {str(error).partition(chr(10))[0]}. "
            "Without access to Hugging Face, use --encoder-weights FILE or --no-pretrained."
        ) from error


def _timm() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import timm
    except RuntimeError:
        # PyPI's torchvision finds none of its operators beside a CPU build of torch, and then fails to
        # import over these two. timm calls neither.
        for operator in ("nms", "qnms"):
            torch.library.define(f"torchvision::{operator}", "(Tensor a, Tensor b, float c) -> Tensor")
        import timm
    return timm
