"""The paper's network: a timm encoder on a view of a right hand, and the mesh in that view's pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Shaped
from torch import Tensor, nn

from handmill.hand.model import HandModel
from handmill.hand.topology import Faces
from handmill.network.data import views
from handmill.network.model.decoders import Meshes
from handmill.network.model.encoders import Votes, make_encoder
from handmill.network.model.network import Crops, MeshNetwork
from handmill.network.settings import Recipe

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BATCH = 32


class Output(NamedTuple):
    vertices: Meshes
    votes: Votes | None


class TimmNetwork(MeshNetwork):
    encoder: nn.Module
    pixel_mean: Tensor
    pixel_deviation: Tensor

    def __init__(
        self,
        recipe: Recipe,
        model: HandModel,
        levels: Sequence[Faces],
        pretrained: bool = False,
        encoder_weights: Path | None = None,
    ) -> None:
        super().__init__(recipe, model, levels, make_encoder(recipe, pretrained, encoder_weights))
        self.encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("pixel_mean", 255 * torch.tensor(_IMAGENET_MEAN)[:, None, None])
        self.register_buffer("pixel_deviation", 255 * torch.tensor(_IMAGENET_DEVIATION)[:, None, None])

    def forward(self, images: Shaped[Tensor, "batch 3 side side"]) -> Output:
        """`images` are RGB from 0 to 255. Under autocast only the encoder has low precision."""
        images = images.contiguous(memory_format=torch.channels_last)
        latent, votes = self.encoder((images - self.pixel_mean) / self.pixel_deviation)
        with torch.autocast(images.device.type, enabled=False):
            meshes = self.decoder(latent)
        half_px = self.recipe.size_px / 2
        x, y, z = (meshes * half_px).unbind(-1)
        return Output(torch.stack([x + half_px - 0.5, y + half_px - 0.5, z - z.mean(1, True)], -1), votes)

    def to_units(self, points_px: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
        """From a view's pixels to the decoders' units, in which the view spans [-1, 1]."""
        half_px = self.recipe.size_px / 2
        return (points_px - points_px.new_tensor([half_px - 0.5, half_px - 0.5, 0])) / half_px

    @torch.no_grad()
    def in_views(self, images: Shaped[Tensor, "batch 3 side side"]) -> Float[np.ndarray, "batch 778 3"]:
        meshes = [self(batch.to(self.mean_mesh.device)).vertices.cpu() for batch in images.split(_BATCH)]
        return torch.cat(meshes).numpy()

    def in_frames(self, hands: Crops) -> Float[np.ndarray, "hands 778 3"]:
        maps = zip(hands.image, self.view_maps(hands), strict=True)
        images = np.stack([views.cut_view(jpeg, view, self.recipe.size_px) for jpeg, view in maps])
        return self.placed(self.in_views(torch.from_numpy(images).permute(0, 3, 1, 2)), hands)
