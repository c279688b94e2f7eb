"""Errors between sets of points, in the unit of the target."""

import numpy as np
from jaxtyping import Float

from handmill.hand.rotations import best_rotation

Points = Float[np.ndarray, "*batch points 3"]


def align_similarity(points: Points, target: Points) -> Points:
    """`points` scaled, rotated and moved to lie closest to `target` (Umeyama 1991), never mirrored.

    A set with a missing value, or without extent, comes back as NaN.
    """
    centre = target.mean(axis=-2, keepdims=True, dtype=float)
    centred = points - points.mean(axis=-2, keepdims=True, dtype=float)
    covariance = (target - centre).mT @ centred
    rotation = best_rotation(covariance)
    with np.errstate(invalid="ignore"):
        scale = (rotation * covariance).sum(axis=(-2, -1)) / np.square(centred).sum(axis=(-2, -1))
    return scale[..., None, None] * centred @ rotation.mT + centre


def mpjpe(points: Points, target: Points) -> Float[np.ndarray, "*batch"]:
    """The mean distance between corresponding points, for each set."""
    return np.linalg.norm(points - target, axis=-1).mean(axis=-1)


def pa_mpjpe(points: Points, target: Points) -> Float[np.ndarray, "*batch"]:
    """The mean distance after a similarity alignment, for each set."""
    return mpjpe(align_similarity(points, target), target)
