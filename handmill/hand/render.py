"""Pictures of hands: a shaded mesh over a frame, and depth maps."""

import cv2
import numpy as np
from jaxtyping import Float, Float32

from handmill.hand.arrays import Picture
from handmill.hand.camera import project
from handmill.hand.raster import rasterise
from handmill.hand.topology import Faces

Vertices = Float[np.ndarray, "vertices 3"]

RIGHT_BGR, LEFT_BGR = (255, 185, 70), (255, 135, 205)  # as in the browser; neither may look like skin
FILLED_BGR = (98, 189, 237)
MESH_OPACITY = 0.88

_LIGHT = np.array([-0.35, -0.5, -0.79])  # towards the light: above the camera's left shoulder
_SUPERSAMPLE_BELOW_PX = 400
_NEAR_M = 1e-3


def draw_mesh(bgr: Picture, vertices: Vertices, faces: Faces, is_left: bool, is_filled: bool = False) -> None:
    """Blend a shaded mesh into `bgr`: blue for a right hand, violet for a left one, amber if filled in.

    `vertices` are in the picture's pixels, as from `image_vertices`; `faces` are the model's on both sides.
    """
    if not np.isfinite(vertices).all():
        return
    normals = vertex_normals(vertices, faces) * (-1 if is_left else 1)
    lit = (normals @ _LIGHT).clip(0, 1)[:, None]
    facing = np.abs(normals[:, 2:])
    colours = (
        np.array(FILLED_BGR if is_filled else LEFT_BGR if is_left else RIGHT_BGR)
        * (0.3 + 0.5 * lit + 0.22 * facing)
        + 35 * lit**12
    )
    paint(bgr, vertices, faces, colours, MESH_OPACITY)


def render_depth(
    vertices_camera: Vertices, faces: Faces, K: Float[np.ndarray, "3 3"], width: int, height: int
) -> Float32[np.ndarray, "height width"]:
    """The z of the nearest surface in metres, and 0 where there is none in front of the lens."""
    vertices = np.where(vertices_camera[:, 2:] > _NEAR_M, vertices_camera, np.nan)
    inverse_z = 1 / vertices[:, 2:]  # unlike z, this is linear across a projected face
    nearness = _rasterise(np.c_[project(vertices, K), -inverse_z], faces, inverse_z, width, height)[..., 0]
    return np.divide(1, nearness, out=nearness, where=nearness > 0)


def vertex_normals(vertices: Vertices, faces: Faces) -> Vertices:
    """Unit normals, weighted by area, on the side from which the faces wind anticlockwise."""
    a, b, c = vertices[faces.T].astype(float)
    of_faces = np.cross(b - a, c - a)
    sums = np.stack(
        [np.bincount(faces.ravel(), axis.repeat(3), len(vertices)) for axis in of_faces.T], axis=1
    )
    return sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-30)


def paint(
    bgr: Picture,
    vertices: Vertices,
    faces: Faces,
    colours: Float[np.ndarray, "vertices 3"],
    opacity: float = 1,
) -> None:
    """Blend a finite mesh with the given vertex colours into `bgr`, touching only its bounding box."""
    size = bgr.shape[1::-1]
    left, top = np.floor(vertices[:, :2].min(0)).clip(0, size).astype(int)
    right, bottom = (np.ceil(vertices[:, :2].max(0)) + 1).clip(0, size).astype(int)
    box, width, height = bgr[top:bottom, left:right], int(right - left), int(bottom - top)
    if box.size == 0:
        return
    zoom = 2 if max(width, height) < _SUPERSAMPLE_BELOW_PX else 1
    in_box = (vertices - (left - 0.5, top - 0.5, vertices[:, 2].min())) * zoom - 0.5
    premultiplied = opacity * np.c_[colours.clip(0, 255), np.full(len(colours), 255)]
    layer = cv2.convertScaleAbs(_rasterise(in_box, faces, premultiplied, width * zoom, height * zoom))
    layer = cv2.resize(layer, (width, height), interpolation=cv2.INTER_AREA)
    behind = cv2.multiply(box, cv2.cvtColor(255 - layer[..., 3], cv2.COLOR_GRAY2BGR), scale=1 / 255)
    box[:] = cv2.add(behind, cv2.cvtColor(layer, cv2.COLOR_BGRA2BGR))


def _rasterise(vertices: Vertices, faces: Faces, values: np.ndarray, width: int, height: int) -> np.ndarray:
    """One signature for every caller, so that the kernel is compiled once. It checks no bounds itself."""
    if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
        raise ValueError(f"The faces name vertices beyond the {len(vertices)} given.")
    vertices, values = (np.array(array, np.float32, order="C") for array in (vertices, values))
    return rasterise(vertices, np.array(faces, np.int64, order="C"), values, int(width), int(height))
