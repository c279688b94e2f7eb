"""What the fit knows about each detector: where it puts the joints, and how far off they usually are."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True, eq=False)
class DetectorProfile:
    """Errors are standard deviations along one axis, on a hand of average size, at confidence one.

    `offsets_m` lead from the model's joints to the detector's, along the axes of the bone that ends there.
    """

    noise_m: float
    depth_noise_m: float = 0.012
    offsets_m: Float[np.ndarray, "21 3"] = field(default_factory=lambda: np.zeros((21, 3)))


PROFILES = {
    None: DetectorProfile(noise_m=0.0035),
    "builtin": DetectorProfile(noise_m=0.0035),
    "openpose": DetectorProfile(noise_m=0.0035),
}
