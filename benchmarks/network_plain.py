"""The spiral decoder as it is usually written: upsample, gather each spiral, then one linear layer."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, linear, pad

from handmill.network.model.convolution import MeshConvolution
from handmill.network.model.decoders import SLOPE
from handmill.network.model.hierarchy import renumbered, upsampling
from handmill.network.model.neighbourhoods import spirals
from handmill.network.model.network import MeshNetwork


class PlainDecoder(nn.Module):
    """Shares its weights with the network's decoder."""

    def __init__(self, network: MeshNetwork) -> None:
        super().__init__()
        self.decoder = network.decoder
        ups = [upsampling(network.model.v_template, *pair).toarray() for pair in pairwise(network.levels)]
        self.ups = [torch.tensor(up, dtype=torch.float32).to_sparse() for up in ups]
        orders = [spirals(renumbered(faces)) for faces in network.levels[1:]]
        self.spirals = [torch.tensor(order % (len(order) + 1)) for order in orders]

    def forward(self, latent: Tensor) -> Tensor:
        decoder = self.decoder
        features = decoder.linear(latent).unflatten(1, decoder.coarsest).mT
        for layer, up, order in zip(decoder.layers, self.ups, self.spirals, strict=True):
            finer = torch.sparse.mm(up, features.transpose(0, 1).flatten(1))
            features = finer.unflatten(1, (len(latent), -1)).transpose(0, 1)
            features = leaky_relu(_convolve(layer, features, order), SLOPE)
        return _convolve(decoder.output, features, self.spirals[-1]) * decoder.deviation + decoder.mean


def _convolve(layer: MeshConvolution, features: Tensor, order: Tensor) -> Tensor:
    gathered = pad(features, (0, 0, 0, 1)).index_select(1, order.flatten())
    return linear(gathered.view(len(features), len(order), -1), layer.weight.flatten(1), layer.bias.flatten())
