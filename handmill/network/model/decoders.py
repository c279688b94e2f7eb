"""From latent values to a mesh in a view that spans [-1, 1]: the decoders of the paper's table 2."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from jaxtyping import Float
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from handmill.hand.model import HandModel
from handmill.hand.skinning import pose_hand
from handmill.hand.topology import Faces
from handmill.network.model.convolution import MeshConvolution
from handmill.network.model.encoders import LATENT
from handmill.network.model.hierarchy import renumbered, upsampling
from handmill.network.model.neighbourhoods import spectral_taps, spiral_taps
from handmill.network.settings import Recipe

Latent = Float[Tensor, "batch 64"]
Meshes = Float[Tensor, "batch 778 3"]

SLOPE = 0.2  # of the leaky ReLU
_UNITS_A_METRE = 9  # a hand of 16 cm fills a view


def make_decoder(recipe: Recipe, model: HandModel, levels: Sequence[Faces]) -> nn.Module:
    if recipe.decoder == "mano":
        return ParameterDecoder(model)
    taps = spectral_taps if recipe.decoder == "spectral" else spiral_taps
    decoder = MeshDecoder(model, levels, taps, recipe.widths)
    if recipe.decoder in ("spiral", "spectral"):
        return decoder
    return CanonicalDecoder(decoder.requires_grad_(recipe.decoder == "spiral-tuned"))


class MeshDecoder(nn.Module):
    """A linear layer onto the coarsest mesh, four times upsampling and convolution, then one to x, y and z.

    Its layers give normalised meshes; `mean` and `deviation` turn them back.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        model: HandModel,
        levels: Sequence[Faces],
        taps_of: Callable[[Faces], list[sparse.csr_array]],
        widths: Sequence[int],
    ) -> None:
        super().__init__()
        ups = [upsampling(model.v_template, coarse, fine) for coarse, fine in pairwise(levels)]
        taps = [taps_of(renumbered(faces)) for faces in levels[1:]]
        self.coarsest = (widths[0], ups[0].shape[1])
        self.linear = nn.Linear(LATENT, widths[0] * ups[0].shape[1])
        self.layers = nn.ModuleList(
            MeshConvolution([tap @ up for tap in level], *channels)
            for level, up, channels in zip(taps, ups, pairwise(widths), strict=True)
        )
        self.output = MeshConvolution(taps[-1], widths[-1], 3)
        self.register_buffer("mean", torch.zeros(model.v_template.shape))
        self.register_buffer("deviation", torch.ones(model.v_template.shape))

    def forward(self, latent: Latent) -> Meshes:
        features = self.linear(latent).T.unflatten(0, self.coarsest)
        for layer in self.layers:
            features = leaky_relu(layer(features), SLOPE)
        return self.output(features).permute(2, 1, 0) * self.deviation + self.mean

    def normalise_to(self, meshes: Meshes) -> None:
        self.mean.copy_(meshes.mean(0))
        self.deviation.copy_(meshes.std(0, correction=0).clamp(min=0.01))


class ParameterDecoder(nn.Module):
    """The hand model's own pose and shape, and a camera (after Boukhayma et al. 2019)."""

    def __init__(self, model: HandModel) -> None:
        super().__init__()
        self.model, self.regressor, self.camera = model, _branch(45 + 10), _Camera()

    def forward(self, latent: Latent) -> Meshes:
        return self.camera(latent, canonical_meshes(self.model, *self.regressor(latent).split([45, 10], 1)))


class CanonicalDecoder(nn.Module):
    """A spiral decoder that was first trained on unturned hands, and a camera (after Kulon et al. 2019)."""

    def __init__(self, pretrained: MeshDecoder) -> None:
        super().__init__()
        self.pretrained, self.regressor, self.camera = pretrained, _branch(LATENT), _Camera()

    def forward(self, latent: Latent) -> Meshes:
        return self.camera(latent, self.pretrained(self.regressor(latent)))


def canonical_meshes(
    model: HandModel, hand_pose: Float[Tensor, "batch 45"], betas: Float[Tensor, "batch 10"]
) -> Meshes:
    """Unturned right hands about their centres, of about the size that they have in a view."""
    zero = torch.zeros_like(hand_pose[:, :3])
    vertices = pose_hand(model, zero, hand_pose, betas, zero).vertices
    return (vertices - vertices.mean(1, keepdim=True)) * _UNITS_A_METRE


class _Camera(nn.Module):
    """Weak perspective: a rotation from two of its axes (Zhou et al. 2019), a scale and a shift."""

    axes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.regressor = _branch(6 + 1 + 2)
        self.register_buffer("axes", torch.tensor([[0.0, 1, 0], [0, 0, 1]]))  # fingers up, palm in sight

    def forward(self, latent: Latent, meshes: Meshes) -> Meshes:
        axes, log_scale, shift = self.regressor(latent).split([6, 1, 2], 1)
        first, second = (axes.unflatten(1, (2, 3)) + self.axes).unbind(1)
        x = normalize(first, dim=1)
        y = normalize(second - (x * second).sum(1, keepdim=True) * x, dim=1)
        turned = meshes @ torch.stack([x, y, torch.linalg.cross(x, y)], 1)
        return turned * log_scale.exp()[..., None] + nn.functional.pad(shift, (0, 1))[:, None]


def _branch(outputs: int, width: int = 256) -> nn.Sequential:
    """Two hidden layers, whose output starts near zero."""
    last = nn.Linear(width, outputs)
    nn.init.normal_(last.weight, std=1e-3)
    nn.init.zeros_(last.bias)
    hidden = [nn.Linear(LATENT, width), nn.LeakyReLU(SLOPE), nn.Linear(width, width), nn.LeakyReLU(SLOPE)]
    return nn.Sequential(*hidden, last)
