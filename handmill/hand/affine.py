"""Affine maps between the pixels of frames, crops and views."""

import numpy as np
from jaxtyping import Float

Affine = Float[np.ndarray, "*batch 2 3"]
Points = Float[np.ndarray, "*batch points axes"]


def moved(points: Points, affine: Affine) -> Points:
    """Points through a map that may turn and mirror. A third axis, the label's z, is scaled with them."""
    xy = points[..., :2] @ affine[..., :2].mT + affine[..., None, :, 2]
    return np.concatenate([xy, points[..., 2:] * scale_of(affine)[..., None, None]], axis=-1)


def compose(second: Affine, first: Affine) -> Affine:
    both = second[..., :2] @ first
    both[..., 2] += second[..., 2]
    return both


def inverse(affine: Affine) -> Affine:
    linear = np.linalg.inv(affine[..., :2])
    return np.concatenate([linear, -linear @ affine[..., 2:]], axis=-1)


def scale_of(affine: Affine) -> Float[np.ndarray, "*batch"]:
    return np.hypot(affine[..., 0, 0], affine[..., 1, 0])
