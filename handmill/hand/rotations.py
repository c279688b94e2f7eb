"""Rotations that SciPy's do not cover: differentiable ones, and many alignments at once."""

import numpy as np
from array_api_compat import array_namespace
from jaxtyping import Float

from handmill.hand.arrays import Array


def rotation_matrices(axis_angle: Float[Array, "3 *batch"]) -> Float[Array, "3 3 *batch"]:
    """Rodrigues' formula, with the batch last."""
    xp = array_namespace(axis_angle)
    angle = xp.sqrt(xp.sum(axis_angle * axis_angle, axis=0) + 1e-12)  # keeps the gradient at zero finite
    half_sine = xp.sin(angle / 2) / angle
    cosine = xp.cos(angle)
    x, y, z = xp.unstack(axis_angle * (xp.sin(angle) / angle))
    outer = axis_angle[:, None] * (axis_angle * (2 * half_sine * half_sine))
    return outer + xp.reshape(xp.stack([cosine, -z, y, z, cosine, -x, -y, x, cosine]), outer.shape)


def axis_angle_from_euler(euler: Float[Array, "3 *batch"]) -> Float[Array, "*batch 3"]:
    """From intrinsic z, y and x angles, by way of the quaternion."""
    xp, half = array_namespace(euler), euler / 2
    (cz, cy, cx), (sz, sy, sx) = xp.cos(half), xp.sin(half)
    cc, cs, sc, ss = cz * cy, cz * sy, sz * cy, sz * sy
    x, y, z = cc * sx - ss * cx, cs * cx + sc * sx, sc * cx - cs * sx
    sine = xp.sqrt(x * x + y * y + z * z + 1e-12)  # keeps the gradient at zero finite
    return xp.stack([x, y, z], axis=-1) * (2 * xp.atan2(sine, cc * cx + ss * sx) / sine)[..., None]


def mirrored_rotations(axis_angles: Float[np.ndarray, "*batch values"]) -> Float[np.ndarray, "*batch values"]:
    """Axis-angles, one after another, as they turn a hand that is mirrored in x."""
    return axis_angles * np.tile(np.array([1, -1, -1], axis_angles.dtype), axis_angles.shape[-1] // 3)


def best_rotation(covariance: Float[np.ndarray, "*batch 3 3"]) -> Float[np.ndarray, "*batch 3 3"]:
    """For `target.mT @ points`, both centred, the rotation that takes the points closest (Kabsch)."""
    u, _, vt = np.linalg.svd(np.where(np.isfinite(covariance), covariance, 0))  # one NaN would stop them all
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[..., None]
    return u @ vt


def align_rigidly(
    points: Float[np.ndarray, "*#batch points 3"],
    target: Float[np.ndarray, "*#batch points 3"],
    weights: Float[np.ndarray, "*#batch points"],
) -> tuple[Float[np.ndarray, "*batch 3 3"], Float[np.ndarray, "*batch 3"]]:
    """The rotation, and then the shift, that take the points closest to the target."""
    shares = (weights / weights.sum(axis=-1, keepdims=True))[..., None, :]
    middle, target_middle = shares @ points, shares @ target
    rotation = best_rotation((target - target_middle).mT * shares @ (points - middle))
    return rotation, (target_middle - middle @ rotation.mT)[..., 0, :]
