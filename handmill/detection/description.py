"""What a detector says about itself. Datasets store it, so a new field's default must change no result."""

from typing import Annotated

import numpy as np
from jaxtyping import Float
from pydantic import Field, PositiveFloat, field_validator

from handmill.hand.skeleton import PALM, PARENTS
from handmill.settings import Section, Thresholds

_ON_PALM = np.isin(np.arange(21), [*PALM, 1])
_BONE_STARTS, _BONE_ENDS = np.where(_ON_PALM, 0, PARENTS), np.where(_ON_PALM, 9, np.arange(21))
# docs/curation.md says where each default comes from.
_GENERAL_THRESHOLDS = {
    "min_size_px": 32.0,
    "max_outside": 0.05,
    "min_sharpness": 0.2,
    "min_confidence": 0.5,
    "min_joint_confidence": 0.1,
    "max_reprojection_error": 6.5,
    "max_implausibility": 1.5,
    "max_uncertainty_mm": 12.0,
}


class ErrorModel(Section):
    """The expected 3D error as a product: `base_mm`, times each cue to the power of its field.

    The cues are the `spread` and the `occlusion` of the fingertips, the `smallness` of a doubtful hand, and
    the `revision` of its depth by the neighbouring frames. docs/fitting.md defines them.
    """

    base_mm: PositiveFloat = 1.0
    spread: float = 0.0
    occlusion: float = 0.0
    smallness: float = 0.0
    revision: float = 0.0


class Calibration(Section):
    """Where a detector puts the joints. Noise is along one axis, on an average hand, at confidence one.

    `offset_m` is how much nearer to the forearm than the model's joint the detector puts its point: along
    the bone that ends there, or along the palm for the wrist and the fingers' bases.

    Keypoints that match a hand closely gain weight, up to `greatest_trust` times. That does not suit a
    network, whose points look like a hand even when they are wrong. A network that sees only a crop gives
    its depth along the line of sight, not along the camera's axis.

    Where a hand has its own spread, the noise is that times `spread_factors`: in the picture, and in depth.
    With `grasps`, the prior also knows hands that hold something.
    """

    offset_m: Annotated[tuple[float, ...], Field(min_length=21, max_length=21)] = (0.0,) * 21
    noise_m: PositiveFloat = 0.0033
    depth_noise_m: PositiveFloat = 0.012
    greatest_trust: float = Field(1.0, ge=1)
    depth_along_sight: bool = False
    spread_factors: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    grasps: bool = False
    error_model: ErrorModel | None = None

    def points(self, joints: Float[np.ndarray, "hands 21 3"]) -> Float[np.ndarray, "hands 21 3"]:
        """Where a faultless detector of this kind would see these joints."""
        bones = joints[:, _BONE_ENDS] - joints[:, _BONE_STARTS]
        return joints - bones * (self.offset_m / np.sqrt(np.vecdot(bones, bones)))[..., None]


UNCALIBRATED = Calibration(greatest_trust=30)


class DetectorInfo(Section):
    """`sha256` is of the weights. `version` rises when the same weights come to give other hands."""

    name: str
    sha256: str | None = None
    licence: str | None = None
    version: int = 1
    calibration: Calibration = UNCALIBRATED
    thresholds: dict[str, float] = _GENERAL_THRESHOLDS

    @field_validator("thresholds")
    @classmethod
    def _over_the_general_ones(cls, own: dict[str, float]) -> dict[str, float]:
        return Thresholds(**_GENERAL_THRESHOLDS | own).model_dump(exclude_none=True)
