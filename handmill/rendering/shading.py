"""Deferred shading: textures, two lamps with soft shadows, ambient occlusion and highlights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Float32, UInt8
from numba import njit

from handmill.hand.arrays import Picture
from handmill.hand.raster import rasterise
from handmill.hand.render import vertex_normals
from handmill.rendering.parts import Part

# The channels of a surface buffer. A part's number counts from 1, and 0 is the background.
POSITION, _NORMAL, _COLOUR, _TEXEL, _BLEND, _OPENNESS, PART = 0, 3, 6, 9, 11, 12, 13
_SHADOW_PX, _SHADOW_SPAN_M = 80, 0.32
_SHADOW_TOP_M = 10.0
_WARMTH = np.array([-1, 0, 1])

Surfaces = Float32[np.ndarray, "height width 14"]


@dataclass(frozen=True, eq=False)
class Geometry:
    """All parts as one mesh, about the hand's centre, with the values that a pixel interpolates."""

    faces: np.ndarray
    values: Float32[np.ndarray, "vertices 14"]
    materials: Float32[np.ndarray, "parts 3"]

    @classmethod
    def of(cls, parts: Sequence[Part], balls: Float[np.ndarray, "balls 4"]) -> "Geometry":
        """`balls`, as centres and radii, stand in for the parts in keeping ambient light from each other."""
        counts = [len(part.vertices) for part in parts]
        starts = np.cumsum([0, *counts[:-1]])
        faces = np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=True)])
        values = np.empty((sum(counts), PART + 1), np.float32)
        values[:, :_NORMAL] = np.concatenate([part.vertices for part in parts])
        values[:, _NORMAL:_COLOUR] = vertex_normals(values[:, :_NORMAL], faces)
        values[:, _COLOUR:_TEXEL] = np.concatenate([part.colours for part in parts])
        values[:, _TEXEL:_OPENNESS] = np.concatenate([part.coordinates for part in parts])
        values[:, PART] = np.repeat(np.arange(len(parts)) + 1, counts)
        _occlude(values, balls.astype(np.float32))
        materials = np.array([(part.texture, part.contrast, part.gloss) for part in parts], np.float32)
        return cls(faces.astype(np.int64), values, materials)

    @property
    def vertices(self) -> Float32[np.ndarray, "vertices 3"]:
        return self.values[:, :_NORMAL]

    def surfaces(self, pixels: Float[np.ndarray, "vertices 2"], size_px: int) -> Surfaces:
        corners = np.column_stack([pixels, self.vertices[:, 2]]).astype(np.float32, order="C")
        return rasterise(corners, self.faces, self.values, size_px, size_px)


def shade(
    bgr: Picture,
    geometry: Geometry,
    surfaces: Surfaces,
    textures: UInt8[np.ndarray, "textures side side 3"],
    metres_per_px: float,
    random: np.random.Generator,
) -> None:
    """Paint the surfaces over the background `bgr` in random light, which may cast their shadow on it."""
    towards = random.normal([0, 0, -0.8], [[0.8], [1.1]], (2, 3))
    towards /= np.linalg.norm(towards, axis=1, keepdims=True)
    sideways = np.cross(towards, random.normal(size=3))
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    lamp_axes = np.stack([sideways, np.cross(towards, sideways), towards], axis=1).astype(np.float32)
    shares = random.dirichlet([2.2, 0.9, 1.8]) * [1.6, 1.6, 1.1] * random.lognormal(0.1, 0.33)
    colours = shares[:, None] * np.exp(
        random.normal(0, 0.14, (3, 1)) * _WARMTH + random.normal(0, 0.03, (3, 3))
    )
    heights = np.stack([_heights(geometry, axes) for axes in lamp_axes])
    softness_m, wrap, shine = random.uniform([0.004, 0.05, 6], [0.04, 0.6, 40])
    wall_m = random.uniform(0.03, 0.15) if random.random() < 0.4 else 0.0
    lighting = np.array([softness_m, wrap, shine, wall_m, metres_per_px], np.float32)
    _shade(
        bgr, surfaces, geometry.materials, textures, lamp_axes, colours.astype(np.float32), heights, lighting
    )


def _heights(geometry: Geometry, lamp_axes: np.ndarray) -> Float32[np.ndarray, "side side"]:
    """A shadow map: how near to the lamp the first surface is."""
    seen = geometry.vertices @ lamp_axes.T
    corners = seen * np.array([_SHADOW_PX / _SHADOW_SPAN_M] * 2 + [-1], np.float32) + _SHADOW_PX / 2
    raised = seen[:, 2:] + _SHADOW_TOP_M
    return rasterise(corners, geometry.faces, raised, _SHADOW_PX, _SHADOW_PX)[..., 0] - _SHADOW_TOP_M


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _occlude(values: np.ndarray, balls: np.ndarray) -> None:
    for vertex in values:
        hidden = 0.0
        for n in range(len(balls)):
            x, y, z = balls[n, 0] - vertex[0], balls[n, 1] - vertex[1], balls[n, 2] - vertex[2]
            squared = x * x + y * y + z * z + 1e-9
            facing = (x * vertex[_NORMAL] + y * vertex[_NORMAL + 1] + z * vertex[_NORMAL + 2]) / np.sqrt(
                squared
            )
            hidden += max(facing, 0.0) * min(balls[n, 3] ** 2 / squared, 1.0)
        vertex[_OPENNESS] = np.exp(-1.2 * hidden)


@njit(inline="always", fastmath=True, error_model="numpy")
def _dot(axes: np.ndarray, lamp: int, axis: int, x: float, y: float, z: float) -> float:
    return axes[lamp, axis, 0] * x + axes[lamp, axis, 1] * y + axes[lamp, axis, 2] * z


@njit(inline="always", fastmath=True, error_model="numpy")
def _lit(
    heights: np.ndarray, axes: np.ndarray, lamp: int, x: float, y: float, z: float, soft_m: float
) -> float:
    """The share of a lamp that reaches a point, blended over the four nearest cells of its shadow map."""
    u = (_dot(axes, lamp, 0, x, y, z) / _SHADOW_SPAN_M + 0.5) * _SHADOW_PX
    v = (_dot(axes, lamp, 1, x, y, z) / _SHADOW_SPAN_M + 0.5) * _SHADOW_PX
    if not (0 <= u < _SHADOW_PX - 1 and 0 <= v < _SHADOW_PX - 1):
        return 1.0
    height, dark, steepness = _dot(axes, lamp, 2, x, y, z) + 0.002, 0.0, 1 / soft_m
    for row in range(int(v), int(v) + 2):
        for column in range(int(u), int(u) + 2):
            depth = min(max((heights[lamp, row, column] - height) * steepness, 0.0), 1.0)
            dark += (1 - abs(row - v)) * (1 - abs(column - u)) * depth
    return 1 - dark * (1 - 10 * soft_m)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _shade(
    bgr: np.ndarray,
    surfaces: np.ndarray,
    materials: np.ndarray,
    textures: np.ndarray,
    axes: np.ndarray,
    colours: np.ndarray,
    heights: np.ndarray,
    lighting: np.ndarray,
) -> None:
    soft_m, wrap, shine, wall_m, metres_per_px = lighting
    size, side = len(bgr), textures.shape[1]
    diffuse, highlight = np.empty(2), np.empty(2)
    for row in range(size):
        for column in range(size):
            at = surfaces[row, column]
            if at[PART] < 0.5:
                if wall_m > 0:
                    x, y = (column - size / 2) * metres_per_px, (row - size / 2) * metres_per_px
                    lit = 0.55 + 0.45 * _lit(heights, axes, 0, x, y, wall_m, soft_m)
                    for c in range(3):
                        bgr[row, column, c] *= lit
                continue
            part = int(at[PART] - 0.5)
            texture, contrast, gloss = int(materials[part, 0]), materials[part, 1], materials[part, 2]
            nx, ny, nz = at[_NORMAL], at[_NORMAL + 1], at[_NORMAL + 2]
            per_length = 1 / np.sqrt(nx * nx + ny * ny + nz * nz + 1e-9)
            nx, ny, nz = nx * per_length, ny * per_length, nz * per_length
            for lamp in range(2):
                lit = _lit(
                    heights, axes, lamp, at[0] + 0.003 * nx, at[1] + 0.003 * ny, at[2] + 0.003 * nz, soft_m
                )
                facing = _dot(axes, lamp, 2, nx, ny, nz)
                diffuse[lamp] = lit * max(facing + wrap, 0.0) / (1 + wrap)
                halfway = min(max((facing - nz) / np.sqrt(2.001 - 2 * axes[lamp, 2, 2]), 0.0), 1.0)
                highlight[lamp] = diffuse[lamp] * gloss * (halfway / (shine - (shine - 1) * halfway)) ** 2
            u, v, blend, openness = (
                int(at[_TEXEL]) % side,
                int(at[_TEXEL + 1]) % side,
                at[_BLEND],
                at[_OPENNESS],
            )
            for c in range(3):
                texel = (1 - blend) * textures[texture, v, u, c] + blend * textures[texture + 1, v, u, c]
                albedo = at[_COLOUR + c] * max(1 + contrast * (texel / 128 - 1), 0.0)
                direct = (diffuse[0] * colours[0, c] + diffuse[1] * colours[1, c]) * (0.6 + 0.4 * openness)
                # Light that bounces between surfaces takes on their colour, so creases of skin are red.
                ambient = colours[2, c] * (openness + 0.5 * (1 - openness) * albedo**2) * (0.8 - 0.2 * nz)
                light = (
                    albedo**2 * (direct + ambient)
                    + highlight[0] * colours[0, c]
                    + highlight[1] * colours[1, c]
                )
                bgr[row, column, c] = min(255 * np.sqrt(light), 255)
