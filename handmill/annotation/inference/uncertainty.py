"""How far to trust a solved frame."""

from collections.abc import Sequence

import numpy as np

from handmill.annotation.depth.crop import Crop, sample
from handmill.annotation.terms.surface import SIGMA_MM, surface_term
from handmill.fitting.solver.descent import joint_variances
from handmill.fitting.solver.residuals import RESIDUAL, Term
from handmill.fitting.solver.rig import Pose, Posed, Rig
from handmill.hand.camera import project

_MOST_OUTLIERS, _LEAST_SEEN = 0.1, 0.6
_OUTLIER_MM = 7.5
_MM_PER_SPREAD, _MM_PER_OUTLIERS = 0.8, 70  # fitted to the errors on rendered frames


def outlier_share(posed: Posed, crop: Crop) -> float:
    """The points and vertices that are far from any match, as a share of the measured points."""
    gaps_mm = surface_term(crop)(posed)[:, RESIDUAL] * SIGMA_MM
    return float(np.count_nonzero(gaps_mm > _OUTLIER_MM) / crop.cloud.shape[1])


def explains(posed: Posed, crop: Crop) -> bool:
    """Whether the thing in the crop is a hand in this pose: it leaves little over, and most of it shows."""
    is_seen = np.isfinite(sample(crop.nearest, project(posed.points, crop.K)))
    return bool(is_seen.mean() > _LEAST_SEEN and outlier_share(posed, crop) < _MOST_OUTLIERS)


def uncertainty_mm(rig: Rig, pose: Pose, crop: Crop, terms: Sequence[Term]) -> float:
    """A rough mean joint error: what the evidence leaves open, and more where the pose does not fit."""
    spread_mm = np.sqrt(joint_variances(rig, pose, terms).sum(axis=1)).mean()
    return float(_MM_PER_SPREAD * spread_mm + _MM_PER_OUTLIERS * outlier_share(rig.posed(pose), crop))
