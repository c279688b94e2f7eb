"""What all networks share: hands as a dataset stores them in, their meshes in the frames' pixels out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from handmill.hand.affine import compose, inverse, moved
from handmill.hand.model import HandModel
from handmill.hand.topology import Faces, edges_of
from handmill.network.data import views
from handmill.network.model.decoders import make_decoder
from handmill.network.settings import Recipe

DETECTED = (
    *("image", "crop", "is_left", "K"),
    *("keypoints", "confidence", "depth", "spread", "visibility"),
)
"""The columns that `MeshNetwork.of_detections` reads."""


class Crops(NamedTuple):
    """Hands as a dataset stores them. `keypoints` tell roughly how each lies in its frame."""

    image: Sequence[bytes] | np.ndarray
    crop: Float[np.ndarray, "hands 2 3"]
    is_left: Bool[np.ndarray, " hands"]
    K: Float[np.ndarray, "hands 3 3"]
    keypoints: Float[np.ndarray, "hands 21 2"] | None = None

    @classmethod
    def of(cls, samples: Mapping[str, np.ndarray]) -> "Crops":
        return cls(*(samples[name] for name in ("image", "crop", "is_left", "K", "joints_2d")))


class MeshNetwork(nn.Module, ABC):
    """`levels` are the hierarchy's faces. `mean_mesh` is the baseline: the training views' mean label."""

    edges: Tensor
    regressor: Tensor
    mean_mesh: Tensor

    def __init__(
        self, recipe: Recipe, model: HandModel, levels: Sequence[Faces], encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.recipe, self.model, self.levels = recipe, model, levels
        self.encoder = encoder  # before the decoder, for the optimiser's stored state goes by that order
        self.decoder = make_decoder(recipe, model, levels)
        self.register_buffer("edges", torch.tensor(edges_of(levels[-1])), persistent=False)
        self.register_buffer("regressor", torch.tensor(model.joint_regressor), persistent=False)
        self.register_buffer("mean_mesh", torch.zeros(model.v_template.shape))

    @abstractmethod
    def in_frames(self, hands: Crops) -> Float[np.ndarray, "hands 778 3"]:
        """In evaluation mode: the meshes in their frames' pixels, left as left, with a mean z of zero."""

    def of_detections(self, hands: Mapping[str, np.ndarray], looks: int) -> Float[np.ndarray, "hands 778 3"]:
        """The same for a detector's hands. A network may take several `looks` at each."""
        return self.in_frames(Crops(*(hands[name] for name in Crops._fields)))

    def placed(
        self, meshes: Float[np.ndarray, "*hands 778 3"], hands: Crops
    ) -> Float[np.ndarray, "hands 778 3"]:
        """Meshes of the hands' views, or one mesh for all of them, in their frames' pixels."""
        return moved(meshes, inverse(compose(self.view_maps(hands), hands.crop)))

    def view_maps(self, hands: Crops) -> Float[np.ndarray, "hands 2 3"]:
        return np.stack([views.view_map(self.recipe.size_px, is_left) for is_left in hands.is_left])
