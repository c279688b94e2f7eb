"""A first mesh around given joints, which the mesh decoder has only to refine."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from handmill.hand.model import HandModel
from handmill.network.model.decoders import Latent, Meshes
from handmill.network.model.encoders import LATENT

_REACH_M = 0.015  # of a joint's pull on the skin
_RIDGE = 0.003


class LinearSkin(nn.Module):
    """In the palm's frame a mesh is nearly linear in its joints."""

    basis: Tensor
    regressor: Tensor
    pulls: Tensor

    def __init__(self, model: HandModel) -> None:
        super().__init__()
        gaps_m = np.linalg.norm(model.v_template[:, None] - model.joint_regressor @ model.v_template, axis=-1)
        nearness = torch.tensor(-0.5 * (gaps_m / _REACH_M) ** 2).softmax(1)
        self.register_buffer("basis", torch.zeros(LATENT, model.v_template.size))
        self.register_buffer("regressor", torch.tensor(model.joint_regressor), persistent=False)
        self.register_buffer("pulls", nearness @ (self.regressor @ nearness).inverse(), persistent=False)

    def forward(self, latent: Latent, detail: Meshes, joints: Float[Tensor, "batch 21 3"]) -> Meshes:
        """The mesh with that detail, pulled so that its joints are exactly these."""
        meshes = self.rough(latent) + detail
        return meshes + self.pulls @ (joints - self.regressor @ meshes)

    def rough(self, latent: Latent) -> Meshes:
        return (latent @ self.basis).unflatten(1, (-1, 3))

    def fit_to(self, latent: Latent, meshes: Meshes) -> None:
        ridge = _RIDGE * len(latent) * torch.eye(LATENT, device=latent.device)
        ridge[-1, -1] = 0  # the constant
        self.basis.copy_(torch.linalg.solve(latent.T @ latent + ridge, latent.T @ meshes.flatten(1)))
