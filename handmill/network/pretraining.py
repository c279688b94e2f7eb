"""Teaching a spiral decoder the hand model's poses and shapes, before it sees any picture."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handmill.hand.model import HandModel
from handmill.hand.prior import pose_corpus
from handmill.network.decoders import MeshDecoder, Meshes, canonical_meshes
from handmill.network.encoders import LATENT
from handmill.network.hierarchy import edges_of
from handmill.network.losses import mesh_terms

MOST_STEPS = 20_000
_BATCH = 32
_LEARNING_RATE = 2e-3


def pretrain(decoder: MeshDecoder, model: HandModel, steps: int) -> None:
    """Train it as the second half of an autoencoder, whose first half is linear."""
    device, is_tuned = decoder.mean.device, decoder.linear.weight.requires_grad
    poses = torch.tensor(pose_corpus(model), dtype=torch.float32, device=device)
    edges = torch.from_numpy(edges_of(model.faces)).to(device)
    decoder.normalise_to(_random_hands(model, poses, 1024))
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(decoder.mean.numel(), LATENT), nn.BatchNorm1d(LATENT, affine=False)
    ).to(device)
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.requires_grad_().parameters()], fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        hands = _random_hands(model, poses, _BATCH)
        rebuilt = decoder(encoder((hands - decoder.mean) / decoder.deviation))
        torch.autograd.backward(list(mesh_terms(rebuilt, hands, edges).values()))
        optimiser.step()
        optimiser.zero_grad()
    decoder.requires_grad_(is_tuned)


def _random_hands(model: HandModel, poses: Float[Tensor, "poses 45"], count: int) -> Meshes:
    """Poses of the corpus, each a little towards another, in random shapes."""
    first, second = poses[torch.randint(len(poses), (2, count), device=poses.device)]
    hand_pose = first.lerp(second, torch.rand_like(first[:, :1]) / 2)
    return canonical_meshes(model, hand_pose, torch.randn_like(first[:, :10]))
