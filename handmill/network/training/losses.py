"""The paper's equation 10, and the landmark head's own terms."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from handmill.hand.topology import edges_of
from handmill.network.model.decoders import Meshes
from handmill.network.model.encoders import Votes
from handmill.network.model.network import MeshNetwork, Output

VERTEX_WEIGHT = EDGE_WEIGHT = 0.01
_LANDMARK_WEIGHT = 60.0
_VOTER_WEIGHT = 6.0
_VOTER_SPREAD = 0.2


class Loss(nn.Module):
    """The weighted terms by name, each a mean over the batch. Meshes are compared in the decoders' units."""

    edges: Tensor
    regressor: Tensor

    def __init__(self, network: MeshNetwork) -> None:
        super().__init__()
        self.to_units = network.to_units
        self.register_buffer("edges", torch.from_numpy(edges_of(network.levels[-1])))
        self.register_buffer("regressor", torch.tensor(network.model.joint_regressor))

    def forward(self, output: Output, target_px: Meshes) -> dict[str, Tensor]:
        target = self.to_units(target_px)
        terms = mesh_terms(self.to_units(output.vertices), target, self.edges)
        return terms | (_vote_terms(output.votes, self.regressor @ target) if output.votes else {})


def mesh_terms(meshes: Meshes, target: Meshes, edges: Int[Tensor, "edges 2"]) -> dict[str, Tensor]:
    stretch = _edge_lengths(meshes, edges) - _edge_lengths(target, edges)
    return {
        "vertex": VERTEX_WEIGHT * (meshes - target).abs().sum() / len(target),
        "edge": EDGE_WEIGHT * stretch.abs().sum() / len(target),
    }


def _edge_lengths(meshes: Meshes, edges: Int[Tensor, "edges 2"]) -> Float[Tensor, "edges batch"]:
    rows = meshes.permute(1, 2, 0).contiguous()  # whole rows are far quicker to pick and to add back
    spans = rows.index_select(0, edges[:, 0]) - rows.index_select(0, edges[:, 1])
    return (spans.square().sum(1) + 1e-12).sqrt()  # a collapsed edge keeps a finite gradient


def _vote_terms(votes: Votes, joints: Float[Tensor, "batch 21 3"]) -> dict[str, Tensor]:
    """The landmarks belong on the joints, and the cells near a joint should be the ones that vote for it."""
    squared_distance = (joints[..., :2, None] - votes.cells).square().sum(2)
    wanted = (-squared_distance / (2 * _VOTER_SPREAD**2)).log_softmax(-1)
    return {
        "landmark": _LANDMARK_WEIGHT * (votes.landmarks - joints).abs().mean(),
        "voter": _VOTER_WEIGHT * (wanted.exp() * (wanted - votes.log_weights)).sum(-1).mean(),
    }
