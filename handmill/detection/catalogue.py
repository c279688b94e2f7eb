"""The descriptions of handmill's own detectors, which load no network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from handmill.detection.description import UNCALIBRATED, Calibration, DetectorInfo, ErrorModel
from handmill.hand.skeleton import TIPS

# Of MediaPipe's own points, on rendered hands.
_OFFSETS_MM = np.r_[
    [-8.4, -1.6, -3.2, 4.6, 6.2, -2.9, 1.0, 1.3, 6.0, -1.9, 0.6, 1.7, 6.9],
    [-3.2, -0.8, 2.0, 8.0, -6.0, -2.9, -1.0, 5.4],
]
# Datasets of format version 1 name their detector and no more, so these two must never change.
_BUILTIN_V1 = DetectorInfo(
    name="builtin",
    licence="Apache-2.0",
    calibration=Calibration(
        offset_m=_OFFSETS_MM / 1000, noise_m=0.005, depth_noise_m=0.014, depth_along_sight=True
    ),
    thresholds={"min_confidence": 0.86, "min_joint_confidence": 0.5, "max_uncertainty_mm": 10.0},
)
OPENPOSE = DetectorInfo(
    name="openpose",
    licence="OpenPose: academic or non-profit, non-commercial research only",
    # Not measured. It too learnt from people's clicks, which fall inside the fingertip and not on its end.
    calibration=Calibration(offset_m=np.isin(np.arange(21), TIPS) * _OFFSETS_MM / 1000),
    thresholds={"min_confidence": 0.6, "min_joint_confidence": 0.2},
)

# As printed by tools/measure_detector.py.
_HEAD_OFFSETS_MM = np.r_[
    [-1.0, 3.3, 1.4, 4.2, 5.5, 1.1, 1.9, 2.5, 5.3, 0.3, 1.6, 2.8, 5.9],
    [-0.6, 0.6, 3.1, 6.4, -1.5, 0.3, 1.4, 5.0],
]
BUILTIN = DetectorInfo(
    name="builtin",
    licence="Apache-2.0",
    version=2,
    calibration=Calibration(
        offset_m=_HEAD_OFFSETS_MM / 1000,
        noise_m=0.005,
        depth_noise_m=0.014,
        depth_along_sight=True,
        spread_factors=(1, 1.5),
        grasps=True,
        # As printed by tools/calibrate_uncertainty.py.
        error_model=ErrorModel(base_mm=4.16, spread=0.2, occlusion=0.29, smallness=0.09, revision=0.23),
    ),
    thresholds={
        "min_size_px": 24,
        "max_outside": 0.2,
        "min_sharpness": 0.1,
        "min_confidence": 0.5,
        "min_joint_confidence": 0.02,
        "max_reprojection_error": 8,
        "max_uncertainty_mm": 12,
    },
)
CALIBRATIONS = {None: UNCALIBRATED, "builtin": BUILTIN.calibration, "openpose": OPENPOSE.calibration}


def read_description(record: Mapping[str, Any]) -> DetectorInfo:
    """A stored description. One of format version 1 gains the calibration and thresholds of its day."""
    then = {"builtin": _BUILTIN_V1, "openpose": OPENPOSE, "openpose-json": OPENPOSE}.get(record["name"])
    return DetectorInfo(**(dict(then) if then else {}) | dict(record))
