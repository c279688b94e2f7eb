"""Films of a rendered room with a table, by a camera whose lens and path are known."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from handmill.media.frame import Frame

_TEXTURE_PX = 512
# Rectangles as a corner and two sides, in metres: the floor, three walls, a table, and two boards on it.
_SURFACES = [
    ((-3, 1.3, -2), (6, 0, 0), (0, 0, 5)),
    ((-3, -2, 3), (6, 0, 0), (0, 3.3, 0)),
    ((-3, -2, -2), (0, 0, 5), (0, 3.3, 0)),
    ((3, -2, -2), (0, 0, 5), (0, 3.3, 0)),
    ((-0.8, 0.4, 0.1), (1.6, 0, 0), (0, 0, 0.9)),
    ((-0.5, 0.1, 0.8), (0.3, 0, 0.1), (0, 0.3, 0)),
    ((0.3, 0.2, 0.7), (0.2, 0, -0.1), (0, 0.2, 0)),
]
_LOOKING_DOWN = Rotation.from_euler("x", -25, degrees=True)
_ON_THE_TABLE = np.array([0.05, 0.37, 0.5])


@dataclass(frozen=True)
class Film:
    """The camera wanders by about `turn_deg` and `travel_m` each second. `carried` adds a moving board."""

    seed: int = 0
    fov_deg: float = 80
    turn_deg: float = 0
    travel_m: float = 0
    zoom: float = 1
    carried: bool = False
    contrast: float = 1
    seconds: float = 4
    fps: float = 30
    size: tuple[int, int] = (640, 360)

    @property
    def timestamps(self) -> np.ndarray:
        return np.arange(round(self.seconds * self.fps)) / self.fps

    @property
    def K(self) -> np.ndarray:
        (width, height), focal_px = self.size, max(self.size) / 2 / np.tan(np.radians(self.fov_deg / 2))
        return np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])

    @property
    def room_from_camera(self) -> np.ndarray:
        poses = np.tile(np.eye(4), (len(self.timestamps), 1, 1))
        turns = Rotation.from_rotvec(self._wander(0) * (0.6, 1, 0.3) * self.turn_deg, degrees=True)
        poses[:, :3, :3] = (_LOOKING_DOWN * turns).as_matrix()
        poses[:, :3, 3] = self._wander(1) * (1, 0.3, 0.5) * self.travel_m
        return poses

    @property
    def world_from_camera(self) -> np.ndarray:
        return np.linalg.inv(self.room_from_camera[0]) @ self.room_from_camera

    def palms(self, resting: bool) -> np.ndarray:
        """One hand at the table, in camera space, with a fit's errors: 1 mm across and 2% in depth."""
        rng, poses = np.random.default_rng(self.seed), self.room_from_camera
        in_room = _ON_THE_TABLE + (not resting) * (self._wander(2) * (0.12, 0.03, 0.06) - (0, 0.05, 0))
        palms = np.einsum("nji,nj->ni", poses[:, :3, :3], in_room - poses[:, :3, 3])
        return (palms * rng.normal(1, 0.02, (len(palms), 1)) + rng.normal(0, 0.001, palms.shape))[:, None]

    def frames(self) -> Iterator[Frame]:
        rng = np.random.default_rng(self.seed)
        textures = [_texture(rng, self.contrast) for _ in range(len(_SURFACES) + 1)]
        noise = rng.normal(0, 1.5, (self.size[1] + 64, self.size[0])).astype(np.float32)
        for index, (pose, sway) in enumerate(zip(self.room_from_camera, self._wander(3), strict=True)):
            board = ((-0.15, 0.1, 0.5) + 0.06 * sway, (0.25, 0, 0), (0, 0.18, 0))
            K = self.K
            K[:2, :2] *= self.zoom ** (index / len(self.timestamps))
            grey = _picture([*_SURFACES, *[board] * self.carried], textures, K, pose, self.size)
            grey = (grey + noise[rng.integers(64) :][: len(grey)]).clip(0, 255).astype(np.uint8)
            yield Frame(index, index / self.fps, cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))

    def _wander(self, number: int) -> np.ndarray:
        knots = np.random.default_rng([self.seed, number]).uniform(-1, 1, (int(self.seconds) + 2, 3))
        return CubicSpline(np.arange(len(knots)), knots, bc_type="natural")(self.timestamps)


def _texture(rng: np.random.Generator, contrast: float) -> np.ndarray:
    size = (_TEXTURE_PX, _TEXTURE_PX)
    layers = [
        cv2.resize(rng.normal(0, 16, (n, n)), size, interpolation=cv2.INTER_CUBIC) for n in (6, 25, 100)
    ]
    return (rng.uniform(90, 160) + contrast * sum(layers)).astype(np.float32)


def _picture(
    surfaces: list, textures: list, K: np.ndarray, pose: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    grey, nearest = np.full(size[::-1], 128, np.float32), np.zeros(size[::-1], np.float32)
    x, y = np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32)[:, None]
    for (corner, *sides), texture in zip(surfaces, textures, strict=False):
        columns = np.column_stack([*np.array(sides) / _TEXTURE_PX, corner - pose[:3, 3]])
        pixel_from_texel = K @ pose[:3, :3].T @ columns
        a, b, c = np.linalg.inv(pixel_from_texel)[2].tolist()
        warped, inverse_depth = (
            cv2.warpPerspective(texture, pixel_from_texel, size, borderValue=-1e3),
            a * x + (b * y + c),
        )
        shows = (warped > 0) & (inverse_depth > nearest)
        np.copyto(grey, warped, where=shows)
        np.copyto(nearest, inverse_depth, where=shows)
    return grey
