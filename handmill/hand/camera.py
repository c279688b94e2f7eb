"""The pinhole camera, on NumPy arrays and torch tensors alike.

Camera space is x right, y down, z forward, in metres. Pixel (0, 0) is the centre of the top-left pixel.
"""

import math

import numpy as np
from array_api_compat import array_namespace
from jaxtyping import Float, Float32

from handmill.hand.arrays import MESHES_IN_CACHE, Array, contiguous, row_slices

FIELD_OF_VIEW_DEGREES = 60.0  # across the longer side: between a phone or webcam and a studio camera
SMALLEST_FRAME_PX = 640  # a smaller photo is usually a crop, and too wide a lens distorts a hand most


def focal_of_view(fov_deg: float, side_px: float) -> float:
    """The focal length in pixels at which a side of the picture spans this angle."""
    return side_px / 2 / math.tan(math.radians(fov_deg / 2))


def default_intrinsics(width: int, height: int, may_be_crop: bool = True) -> Float32[np.ndarray, "3 3"]:
    """A plausible camera for a picture whose own is unknown.

    A video's frame is no crop: it is the whole view at any resolution, and so gives the same geometry.
    """
    view_px = max(width, height, SMALLEST_FRAME_PX if may_be_crop else 0)
    focal_px = focal_of_view(FIELD_OF_VIEW_DEGREES, view_px)
    return np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]], np.float32)


def project(
    points: Float[Array, "*batch points 3"], K: Float[Array, "*#batch 3 3"]
) -> Float[Array, "*batch points 2"]:
    """The pixels at which camera-space points appear."""
    return array_namespace(points).stack(_pixels(points, K), axis=-1)


def image_vertices(
    vertices: Float[Array, "*batch points 3"], K: Float[Array, "*#batch 3 3"]
) -> Float[Array, "*batch points 3"]:
    """The label of Kulon et al.: x and y in pixels, and z times std(projected x) / std(camera-space x)."""
    xp = array_namespace(vertices)
    K = xp.reshape(xp.broadcast_to(K, (*vertices.shape[:-2], 3, 3)), (-1, 3, 3))
    meshes = xp.reshape(vertices, (len(K), *vertices.shape[-2:]))
    labels = xp.empty_like(meshes)
    for rows in row_slices(meshes, 4 * MESHES_IN_CACHE):
        points = contiguous(meshes[rows].mT).mT  # each coordinate in a run of its own
        u, v = _pixels(points, K[rows])
        labels[rows, :, 0], labels[rows, :, 1] = u, v
        labels[rows, :, 2] = points[..., 2] * xp.sqrt(_spread(u) / _spread(points[..., 0]))
    return xp.reshape(labels, vertices.shape)


def _pixels(points: Array, K: Array) -> tuple[Array, Array]:
    x, y = points[..., 0] / points[..., 2], points[..., 1] / points[..., 2]
    K = K[..., None]
    return K[..., 0, 0, :] * x + K[..., 0, 1, :] * y + K[..., 0, 2, :], K[..., 1, 1, :] * y + K[..., 1, 2, :]


def _spread(values: Array) -> Array:
    centred = (values - values.mean(-1)[..., None])[..., None, :]
    return (centred @ centred.mT)[..., 0]
