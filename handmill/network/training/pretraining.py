"""Teaching a spiral decoder the hand model's poses and shapes, before it sees any picture."""

import numpy as np
import torch
from torch import nn

from handmill.hand.model import HandModel
from handmill.hand.topology import edges_of
from handmill.network.data.rendered import random_parameters
from handmill.network.model.decoders import MeshDecoder, Meshes, canonical_meshes
from handmill.network.model.encoders import LATENT
from handmill.network.training.losses import mesh_terms

MOST_STEPS = 20_000
_BATCH = 32
_LEARNING_RATE = 2e-3


def pretrain(decoder: MeshDecoder, model: HandModel, steps: int) -> None:
    """Train it as the second half of an autoencoder, whose first half is linear."""
    device, is_tuned = decoder.mean.device, decoder.linear.weight.requires_grad
    random = np.random.default_rng(0)
    edges = torch.from_numpy(edges_of(model.faces)).to(device)
    decoder.normalise_to(_random_hands(model, 1024, random, device))
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(decoder.mean.numel(), LATENT), nn.BatchNorm1d(LATENT, affine=False)
    ).to(device)
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.requires_grad_().parameters()], fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        hands = _random_hands(model, _BATCH, random, device)
        rebuilt = decoder(encoder((hands - decoder.mean) / decoder.deviation))
        torch.autograd.backward(list(mesh_terms(rebuilt, hands, edges).values()))
        optimiser.step()
        optimiser.zero_grad()
    decoder.requires_grad_(is_tuned)


def _random_hands(model: HandModel, count: int, random: np.random.Generator, device: torch.device) -> Meshes:
    hand_pose, betas = (torch.from_numpy(each).to(device) for each in random_parameters(model, count, random))
    return canonical_meshes(model, hand_pose, betas)
