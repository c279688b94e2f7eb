"""A hand's own frame, in which a pose looks the same from every side and at every size."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from handmill.hand.skeleton import BONES

Points = Float[Tensor, "batch points 3"]

_STARTS, _ENDS = BONES.T.tolist()
_UNITS_OF_BONE = 8  # in all, so that a hand is about two units long


class PalmFrame(NamedTuple):
    """`axes` are rows: across the knuckles, along the palm, and its normal."""

    origin: Float[Tensor, "batch 1 3"]
    axes: Float[Tensor, "batch 3 3"]
    unit: Float[Tensor, "batch 1 1"]

    @classmethod
    def of(cls, joints: Float[Tensor, "batch 21 3"]) -> "PalmFrame":
        index, middle, ring, little = joints[:, 5::4].unbind(1)
        along = normalize(joints[:, 5::4].mean(1) - joints[:, 0], dim=1)
        across = 2 * index + middle - ring - 2 * little
        across = normalize(across - (across * along).sum(1, keepdim=True) * along, dim=1)
        bones = (joints[:, _ENDS] - joints[:, _STARTS]).norm(dim=-1, keepdim=True)
        axes = torch.stack([across, along, torch.linalg.cross(across, along)], 1)
        return cls(joints.mean(1, keepdim=True), axes, bones.sum(1, keepdim=True) / _UNITS_OF_BONE + 1e-9)

    def into(self, points: Points) -> Points:
        return (points - self.origin) @ self.axes.transpose(1, 2) / self.unit

    def out_of(self, points: Points) -> Points:
        return points @ self.axes * self.unit + self.origin


def mirrored(points: Points, is_left: Tensor) -> Points:
    """Left hands with x negated."""
    sign = 1 - 2 * is_left.to(points.dtype)
    return torch.cat([points[..., :1] * sign[:, None, None], points[..., 1:]], -1)
