"""From a random scene to a square picture of a right hand, with its labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float

from handmill.hand.arrays import Picture
from handmill.hand.model import HandModel
from handmill.hand.occlusion import FLESH_M, sight_points
from handmill.rendering import textures
from handmill.rendering.degrade import cut_off, degrade
from handmill.rendering.parts import PATTERNS, SKINS
from handmill.rendering.scenes import Scene, Scenes
from handmill.rendering.shading import PART, POSITION, Geometry, Surfaces, shade

Framing = Callable[[Float[np.ndarray, "21 2"], np.random.Generator], Float[np.ndarray, "2 3"]]
"""From the joints as a camera sees them, in metres at the hand, to the similarity that frames the picture.

The picture runs from 0 to 1 between its outer edges. A mirroring gives a left hand.
"""

_DETAIL = 0.8  # The share of the picture's pixels a side that is rendered; a camera gives no more.
_NEAR_M = 0.06
_PHOTO_SHARE, _CUT_OFF_SHARE = 0.5, 0.15


@dataclass(frozen=True, eq=False)
class Rendering:
    """`joints` and `vertices` have x and y in pixels, and z, about the joints' mean, at the same scale.

    `joints_m` are metres along the picture's axes. A joint is `visible` if the skin over it shows.
    """

    bgr: Picture
    joints: Float[np.ndarray, "21 3"]
    vertices: Float[np.ndarray, "778 3"]
    joints_m: Float[np.ndarray, "21 3"]
    visible: Bool[np.ndarray, " 21"]
    is_left: bool


class Renderer:
    """Keeps a stock of posed `hands` and of textures. Half the backgrounds are cut from any `photos`."""

    def __init__(
        self, model: HandModel, random: np.random.Generator, hands: int = 2000, photos: Sequence[Picture] = ()
    ) -> None:
        self._scenes, self._photos = Scenes(model, hands, random), photos
        skins = [side for _ in range(SKINS) for side in textures.skin(model, random)]
        self._textures = np.array([*skins, *(textures.clutter(random) for _ in range(PATTERNS))])

    @property
    def patterns(self) -> Sequence[Picture]:
        """The procedural pictures of backgrounds and objects."""
        return list(self._textures[2 * SKINS :])

    def render(self, framing: Framing, size_px: int, random: np.random.Generator) -> Rendering:
        scene, render_px = self._scenes.draw(random), round(_DETAIL * size_px)
        similarity = framing(_seen(scene.joints, scene), random)
        determinant = np.linalg.det(similarity[:, :2])
        per_m = np.sqrt(abs(determinant))

        def in_picture(points: np.ndarray, side_px: int) -> np.ndarray:
            place = _seen(points, scene) @ similarity[:, :2].T + similarity[:, 2]
            return np.column_stack([place * side_px - 0.5, points[:, 2] * per_m * side_px])

        geometry = Geometry.of(scene.parts, scene.balls)
        surfaces = geometry.surfaces(in_picture(geometry.vertices, render_px)[:, :2], render_px)
        bgr = self._background(render_px, random)
        shade(bgr, geometry, surfaces, self._textures, 1 / (per_m * render_px), random)
        bgr, joints = degrade(bgr, size_px, random), in_picture(scene.joints, size_px)
        probes = sight_points(scene.joints)
        visible = _shows(surfaces, probes, in_picture(probes, render_px)[:, :2])
        if random.random() < _CUT_OFF_SHARE:
            bgr, inside = cut_off(bgr, joints[:, :2], random)
            visible &= inside
        joints_m = np.column_stack([scene.joints[:, :2] @ similarity[:, :2].T / per_m, scene.joints[:, 2]])
        return Rendering(
            bgr, joints, in_picture(scene.vertices, size_px), joints_m, visible, bool(determinant < 0)
        )

    def _background(self, render_px: int, random: np.random.Generator) -> Picture:
        if len(self._photos) and random.random() < _PHOTO_SHARE:
            source = self._photos[int(random.integers(len(self._photos)))]
        else:
            source = self._textures[2 * SKINS + random.integers(PATTERNS)]
        centre = random.uniform(0.2, 0.8, 2) * source.shape[1::-1]
        zoom = render_px / min(source.shape[:2]) / random.uniform(0.2, 0.9)
        affine = cv2.getRotationMatrix2D(centre.tolist(), random.uniform(0, 360), zoom)
        affine[:, 2] = affine[:, 2] + render_px / 2 - centre
        return cv2.warpAffine(source, affine, (render_px, render_px), borderMode=cv2.BORDER_REFLECT)


def _seen(points: Float[np.ndarray, "points 3"], scene: Scene) -> Float[np.ndarray, "points 2"]:
    return points[:, :2] * scene.distance_m / np.maximum(points[:, 2:] + scene.distance_m, _NEAR_M)


def _shows(
    surfaces: Surfaces, points: Float[np.ndarray, "21 3"], pixels: Float[np.ndarray, "21 2"]
) -> Bool[np.ndarray, " 21"]:
    nearest = pixels.round().astype(int)
    x, y = nearest.clip(0, len(surfaces) - 1).T
    is_own = np.linalg.norm(surfaces[y, x, POSITION : POSITION + 3] - points, axis=1) < FLESH_M
    return is_own & (surfaces[y, x, PART].round() == 1) & (nearest == np.c_[x, y]).all(axis=1)
