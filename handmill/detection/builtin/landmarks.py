"""The landmark network: one pass over a region gives the joints of the hand in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float

from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.regions import Region, upright_angle
from handmill.hand.arrays import Picture

SIZE_PX = 224
_DEPTH_PER_UNIT = 3.4  # The network understates depth; this is the slope against hands measured in 3D.
_STEADY_JOINTS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What the network saw in `region`, brought back to the frame's pixels and axes."""

    region: Region
    keypoints: Float[np.ndarray, "21 2"]
    depth: Float[np.ndarray, "21"]
    world: Float[np.ndarray, "21 3"]
    presence: float
    left: float

    @cached_property
    def ideal(self) -> Region:
        return region_around(self.keypoints)

    @cached_property
    def misframing(self) -> float:
        """How far the region was from ideal, in shares of its side; a turn or a zoom counts in proportion."""
        used, ideal = self.region, self.ideal
        shift = math.hypot(used.x - ideal.x, used.y - ideal.y) / ideal.side_px
        turn = math.remainder(used.angle - ideal.angle, math.tau)
        return math.hypot(shift, turn / 6, math.log(used.side_px / ideal.side_px) / 3)


def estimate_landmarks(network: Network, bgr: Picture, regions: Sequence[Region]) -> list[Estimate]:
    if not regions:
        return []
    outputs = network(np.stack([region.crop(bgr, SIZE_PX, cv2.BORDER_REPLICATE) for region in regions]))
    return [_decode(*seen) for seen in zip(regions, *outputs, strict=True)]


def _decode(
    region: Region, points: np.ndarray, presence: np.ndarray, right: np.ndarray, world: np.ndarray
) -> Estimate:
    points, world = points.reshape(21, 3) / SIZE_PX, world.reshape(21, 3)
    return Estimate(
        region,
        keypoints=region.to_frame(points[:, :2]),
        depth=(points[:, 2] - points[0, 2]) * region.side_px * _DEPTH_PER_UNIT,
        world=np.column_stack([world[:, :2] @ region.axes, world[:, 2]]),
        presence=presence.item(),
        left=right.item() if region.mirrored else 1 - right.item(),
    )


def region_around(keypoints: Float[np.ndarray, "21 2"]) -> Region:
    """The region in which the network was trained to see this hand. Fingertips do not sway it."""
    angle = upright_angle(keypoints[0], (keypoints[5] + 2 * keypoints[9] + keypoints[13]) / 4)
    axes = Region(0, 0, 1, angle).axes
    upright = keypoints[_STEADY_JOINTS] @ axes.T
    low, high = upright.min(axis=0), upright.max(axis=0)
    x, y = ((low + high) / 2 - [0, 0.1 * (high - low)[1]]) @ axes
    return Region(x, y, max(1.9 * (high - low).max(), 1.0), angle)
