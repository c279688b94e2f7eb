"""How far to trust a solved frame."""

from collections.abc import Sequence

import numpy as np

from handmill.annotation.depth.crop import Crop
from handmill.annotation.inference.checks import outlier_share
from handmill.fitting.solver.descent import joint_variances
from handmill.fitting.solver.residuals import Term
from handmill.fitting.solver.rig import Pose, Rig

_MM_PER_SPREAD, _MM_PER_OUTLIERS = 0.8, 70  # fitted to the errors on rendered frames


def uncertainty_mm(rig: Rig, pose: Pose, crop: Crop, terms: Sequence[Term]) -> float:
    """A rough mean joint error: what the evidence leaves open, and more where the pose does not fit."""
    spread_mm = np.sqrt(joint_variances(rig, pose, terms).sum(axis=1)).mean()
    misfit_mm = _MM_PER_OUTLIERS * outlier_share(rig.posed(pose), crop)
    return float(_MM_PER_SPREAD * spread_mm / crop.sensor.trust + misfit_mm)
