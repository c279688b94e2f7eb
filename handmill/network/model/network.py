"""The whole network: a view of a right hand in, its mesh in that view's pixels out."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor, nn

from handmill.hand.affine import compose, inverse, moved
from handmill.hand.model import HandModel
from handmill.hand.topology import Faces, edges_of
from handmill.network.data import views
from handmill.network.model.decoders import Meshes, make_decoder
from handmill.network.model.encoders import Votes, make_encoder
from handmill.network.settings import Recipe

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BATCH = 32


class Output(NamedTuple):
    vertices: Meshes
    votes: Votes | None


class Crops(NamedTuple):
    """Hands as a dataset stores them."""

    image: Sequence[bytes] | np.ndarray
    crop: Float[np.ndarray, "hands 2 3"]
    is_left: Bool[np.ndarray, " hands"]


class MeshNetwork(nn.Module):
    """`levels` are the hierarchy's faces. `mean_mesh` is the baseline: the training views' mean label."""

    edges: Tensor
    regressor: Tensor
    mean_mesh: Tensor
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
        super().__init__()
        self.recipe, self.model, self.levels = recipe, model, levels
        self.encoder = make_encoder(recipe, pretrained, encoder_weights)
        self.encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.decoder = make_decoder(recipe, model, levels)
        self.register_buffer("edges", torch.tensor(edges_of(levels[-1])), persistent=False)
        self.register_buffer("regressor", torch.tensor(model.joint_regressor), persistent=False)
        self.register_buffer("mean_mesh", torch.zeros(model.v_template.shape))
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
        was_training = self.training
        self.eval()
        meshes = [self(batch.to(self.mean_mesh.device)).vertices.cpu() for batch in images.split(_BATCH)]
        self.train(was_training)
        return torch.cat(meshes).numpy()

    def in_frames(self, hands: Crops) -> Float[np.ndarray, "hands 778 3"]:
        """The meshes in their frames' pixels, left hands as left hands, with a mean z of zero."""
        maps = zip(hands.image, self._view_maps(hands), strict=True)
        images = np.stack([views.cut_view(jpeg, view, self.recipe.size_px) for jpeg, view in maps])
        return self.placed(self.in_views(torch.from_numpy(images).permute(0, 3, 1, 2)), hands)

    def placed(
        self, meshes: Float[np.ndarray, "*hands 778 3"], hands: Crops
    ) -> Float[np.ndarray, "hands 778 3"]:
        """Meshes of the hands' views, or one mesh for all of them, in their frames' pixels."""
        return moved(meshes, inverse(compose(self._view_maps(hands), hands.crop)))

    def _view_maps(self, hands: Crops) -> Float[np.ndarray, "hands 2 3"]:
        return np.stack([views.view_map(self.recipe.size_px, is_left) for is_left in hands.is_left])
