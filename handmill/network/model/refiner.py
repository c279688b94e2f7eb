"""From what the 3D stage reads in a few looks at a hand to its likeliest pose."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handmill.detection.builtin.head import HeadOutput
from handmill.detection.builtin.landmarks import SIZE_PX
from handmill.network.model.palm_frame import PalmFrame

_WIDTH, _BLOCKS = 256, 2
_USUAL_LOG_SPREAD = -2.2  # in the palm frame's unit


class Reading(NamedTuple):
    """Joints with z along the line of sight, and their spread along one axis and in depth, in one unit."""

    joints: Float[Tensor, "*batch 21 3"]
    spread: Float[Tensor, "*batch 21 2"]
    visibility: Float[Tensor, "*batch 21"]

    @classmethod
    def of(cls, head: HeadOutput, points_px: Float[Tensor, "batch 63"]) -> "Reading":
        """In crop sides. As in the detector, a joint is halfway between the trunk's and the head's."""
        across = points_px.unflatten(1, (21, 3))[..., :2] / SIZE_PX + head.shift / 2
        joints = torch.cat([across, head.depth[..., None]], -1)
        return cls(joints, head.log_spread.exp(), head.visible_logit.sigmoid())

    def merged(self, shares: Float[Tensor, "hands looks"] | float = 1) -> "Reading":
        """Over the second axis. Sure looks count for more, and their disagreement widens the spread."""
        weights = shares / self.spread.mean((2, 3)).square()
        weights = (weights / weights.sum(1, keepdim=True))[..., None, None]
        joints = (weights * self.joints).sum(1)
        scatter = (weights * (self.joints - joints[:, None]).square()).sum(1)
        scatter = torch.stack([scatter[..., :2].mean(-1), scatter[..., 2]], -1)
        spread = ((weights * self.spread).sum(1).square() + scatter).sqrt()
        return Reading(joints, spread, (weights[..., 0] * self.visibility).sum(1))


class PoseRefiner(nn.Module):
    """Knows what the 3D stage does not: that this is a right hand, and how hands are built and held.

    It works in the palm's frame, and starts out changing next to nothing.
    """

    usual_pose: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(21 * 7 + 3, _WIDTH), nn.Linear(_WIDTH, 63)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH)
            )
            for _ in range(_BLOCKS)
        )
        self.last.weight.data *= 0.05
        nn.init.zeros_(self.last.bias)
        self.register_buffer("usual_pose", torch.zeros(21, 3))

    def forward(self, reading: Reading) -> Float[Tensor, "batch 21 3"]:
        with torch.autocast(reading.joints.device.type, enabled=False):
            pose = (frame := PalmFrame.of(reading.joints)).into(reading.joints)
            sight = frame.axes[:, :, 2]
            inputs = (  # each of about unit size
                4 * (pose - self.usual_pose),
                2 * ((reading.spread / frame.unit).log() - _USUAL_LOG_SPREAD),
                2 * sight,
                reading.visibility - 0.5,
                2 * (pose * sight[:, None]).sum(-1),
            )
        hidden = self.first(torch.cat([each.flatten(1) for each in inputs], 1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        change = self.last(hidden).float().unflatten(1, (21, 3))
        with torch.autocast(reading.joints.device.type, enabled=False):
            return frame.out_of(pose + 0.2 * change)
