"""The z-buffer rasteriser behind every picture of a mesh."""

import numpy as np
from jaxtyping import Float32, Int
from numba import njit


@njit(cache=True, nogil=True, error_model="numpy")
def rasterise(
    vertices: Float32[np.ndarray, "vertices 3"],
    faces: Int[np.ndarray, "faces 3"],
    values: Float32[np.ndarray, "vertices channels"],
    width: int,
    height: int,
) -> Float32[np.ndarray, "height width channels"]:
    """`values` interpolated over the face of least z at each pixel's centre, and zero where there is none.

    x and y are in pixels. Both sides of a face are drawn; a face with a NaN or infinite corner is not.
    """
    nearest = np.full((height, width), np.inf, np.float32)
    picture = np.zeros((height, width, values.shape[1]), np.float32)
    for face in range(len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, az = _corner(vertices, i)
        bx, by, bz = _corner(vertices, j)
        cx, cy, cz = _corner(vertices, k)
        area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay)
        if area == 0 or not np.isfinite(area):
            continue
        left, right = _span(ax, bx, cx, width)
        top, bottom = _span(ay, by, cy, height)
        per_area = 1 / area
        for y in range(top, bottom):
            for x in range(left, right):
                a = ((bx - x) * (cy - y) - (cx - x) * (by - y)) * per_area
                b = ((cx - x) * (ay - y) - (ax - x) * (cy - y)) * per_area
                c = 1 - a - b
                z = a * az + b * bz + c * cz
                if min(a, b, c) >= -1e-9 and z < nearest[y, x]:  # the margin closes seams between faces
                    nearest[y, x] = z
                    for n in range(values.shape[1]):
                        picture[y, x, n] = a * values[i, n] + b * values[j, n] + c * values[k, n]
    return picture


@njit(inline="always")
def _corner(vertices: np.ndarray, index: int) -> tuple[np.float64, np.float64, np.float64]:
    return np.float64(vertices[index, 0]), np.float64(vertices[index, 1]), np.float64(vertices[index, 2])


@njit(inline="always")
def _span(a: float, b: float, c: float, size: int) -> tuple[int, int]:
    """The range of pixels between three coordinates, clamped before it becomes integers."""
    first, stop = np.ceil(min(a, b, c)), np.floor(max(a, b, c)) + 1
    return int(min(max(first, 0), size)), int(min(max(stop, 0), size))
