"""What the fit knows about each detector: where it puts the joints, and how far off they usually are."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from handmill.hand.skeleton import PALM, PARENTS, TIPS

_ON_PALM = np.isin(np.arange(21), [*PALM, 1])
_BONE_STARTS, _BONE_ENDS = np.where(_ON_PALM, 0, PARENTS), np.where(_ON_PALM, 9, np.arange(21))


@dataclass(frozen=True, eq=False)
class DetectorProfile:
    """Noise is a standard deviation along one axis, on a hand of average size, at confidence one.

    `shortfall_m` is how much nearer to the forearm than the model's joint the detector puts its point: along
    the bone that ends there, or along the palm for the wrist and the fingers' bases.

    Keypoints that match a hand closely gain weight, up to `greatest_trust` times. That does not suit a
    network, whose points look like a hand even when they are wrong. A network that sees only a crop gives
    its depth along the line of sight, not along the camera's axis.
    """

    shortfall_m: Float[np.ndarray, " 21"]
    noise_m: float = 0.0033
    depth_noise_m: float = 0.012
    greatest_trust: float = 1.0
    depth_along_sight: bool = False

    def points(self, joints: Float[np.ndarray, "hands 21 3"]) -> Float[np.ndarray, "hands 21 3"]:
        """Where a faultless detector of this kind would see these joints."""
        bones = joints[:, _BONE_ENDS] - joints[:, _BONE_STARTS]
        return joints - bones * (self.shortfall_m / np.sqrt(np.vecdot(bones, bones)))[..., None]


# As printed by tools/measure_detector.py.
_BUILTIN_MM = np.r_[
    -8.4,
    [-1.6, -3.2, 4.6, 6.2],
    [-2.9, 1.0, 1.3, 6.0],
    [-1.9, 0.6, 1.7, 6.9],
    [-3.2, -0.8, 2.0, 8.0],
    [-6.0, -2.9, -1.0, 5.4],
]

PROFILES = {
    None: DetectorProfile(np.zeros(21), greatest_trust=30),
    "builtin": DetectorProfile(
        _BUILTIN_MM / 1000, noise_m=0.005, depth_noise_m=0.014, depth_along_sight=True
    ),
    # Not measured. It too learnt from people's clicks, which fall inside the fingertip and not on its end.
    "openpose": DetectorProfile(np.isin(np.arange(21), TIPS) * _BUILTIN_MM / 1000),
}
