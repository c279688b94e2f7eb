"""The paper's equation 10, and the landmark head's own terms."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from handmill.network.model.decoders import Meshes
from handmill.network.model.encoders import Votes
from handmill.network.model.timm_network import TimmNetwork

VERTEX_WEIGHT = EDGE_WEIGHT = 0.01
_LANDMARK_WEIGHT = 60.0
_VOTER_WEIGHT = 6.0
_VOTER_SPREAD = 0.2


class TimmLosses(nn.Module):
    def __init__(self, network: TimmNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The weighted terms by name, each a mean over the batch, in the decoders' units."""
        network, (vertices, votes) = self.network, self.network(batch["image"])
        with torch.autocast(vertices.device.type, enabled=False):
            target = network.to_units(batch["vertices"])
            terms = mesh_terms(network.to_units(vertices), target, network.edges)
            return terms | (_vote_terms(votes, network.regressor @ target) if votes else {})


def mesh_terms(meshes: Meshes, target: Meshes, edges: Int[Tensor, "edges 2"]) -> dict[str, Tensor]:
    stretch = _edge_lengths(meshes, edges) - _edge_lengths(target, edges)
    return {
        "vertex": VERTEX_WEIGHT * (meshes - target).abs().sum() / len(target),
        "edge": EDGE_WEIGHT * stretch.abs().sum() / len(target),
    }


def _edge_lengths(meshes: Meshes, edges: Int[Tensor, "edges 2"]) -> Float[Tensor, "batch edges"]:
    return (meshes.index_select(1, edges[:, 0]) - meshes.index_select(1, edges[:, 1])).norm(dim=-1)


def _vote_terms(votes: Votes, joints: Float[Tensor, "batch 21 3"]) -> dict[str, Tensor]:
    """The landmarks belong on the joints, and the cells near a joint should be the ones that vote for it."""
    squared_distance = (joints[..., :2, None] - votes.cells).square().sum(2)
    wanted = (-squared_distance / (2 * _VOTER_SPREAD**2)).log_softmax(-1)
    return {
        "landmark": _LANDMARK_WEIGHT * (votes.landmarks - joints).abs().mean(),
        "voter": _VOTER_WEIGHT * (wanted.exp() * (wanted - votes.log_weights)).sum(-1).mean(),
    }
