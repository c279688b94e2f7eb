"""The meshes of a scene and their materials: a hand on its forearm, a sleeve, and objects."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from jaxtyping import Float
from scipy.spatial import ConvexHull

from handmill.hand.forearm import Forearm
from handmill.hand.grasps import RoundedBox
from handmill.hand.model import HandModel
from handmill.hand.render import Vertices, vertex_normals
from handmill.hand.topology import Faces
from handmill.rendering import textures

SKINS, PATTERNS = 48, 400
"""The textures are numbered: a palm and a back for each skin, then the patterns."""

_SKIN_BGR = np.array([[38, 50, 78], [62, 88, 135], [105, 138, 190], [145, 170, 218], [185, 195, 232]]) / 255
_FLUSH = np.array([0.92, 0.86, 1.0])
_RINGS = np.array([(0.012, 1.0), (0.04, 1.08), (0.1, 1.35), (0.2, 1.6), (0.3, 1.6)])
_GLOVED_SHARE, _SLEEVED_SHARE = 0.07, 0.45


@dataclass(frozen=True, eq=False)
class Part:
    """`coordinates` are a place in the texture, and the share that the next texture has in the colour."""

    vertices: Vertices
    faces: Faces
    colours: Float[np.ndarray, "vertices 3"]
    coordinates: Float[np.ndarray, "vertices 3"]
    texture: int
    contrast: float
    gloss: float

    def moved(self, matrix: Float[np.ndarray, "3 3"], shift: Float[np.ndarray, "3"]) -> "Part":
        faces = self.faces if np.linalg.det(matrix) > 0 else self.faces[:, ::-1]
        return replace(self, vertices=self.vertices @ matrix.T + shift, faces=faces)


class Arms:
    """Dresses a model's posed hands."""

    def __init__(self, model: HandModel) -> None:
        self._hand_faces, self._forearm = model.faces, Forearm(model.faces, _RINGS)
        self._sleeve_faces = self._forearm.faces[(self._forearm.faces >= len(model.v_template)).all(axis=1)]
        self._sleeve_faces = self._sleeve_faces - len(model.v_template)
        stems, joints = self._forearm.hand_vertex, model.joint_regressor[2:] @ model.v_template
        straight = self._forearm.attached_to(model.v_template, np.array([1, 0, 0]))
        self._coordinates = textures.skin_coordinates(model)[stems]
        self._coordinates[:, 0] += 50 * (straight - model.v_template[stems])[:, 0]
        self._flush = np.exp(-np.linalg.norm(straight[:, None] - joints, axis=2).min(axis=1) / 0.012)[:, None]
        self._palm = (1 - self._coordinates[:, 2:]) * (np.arange(len(stems)) == stems)[:, None]

    def dress(self, hand: Vertices, tone: float, random: np.random.Generator) -> list[Part]:
        """The hand with its forearm, then any sleeve. `tone` runs from dark skin at 0 to pale skin at 1."""
        is_gloved = random.random() < _GLOVED_SHARE
        padding_m = random.uniform(-0.0003, 0.0014) + 0.001 * is_gloved
        hand = hand + padding_m * vertex_normals(hand, self._hand_faces)
        to_elbow = np.array([1, *random.normal([0.08, 0], [0.42, 0.22])])
        rings = _RINGS ** [1, random.uniform(0.45, 1.25)]
        vertices = self._forearm.attached_to(hand, to_elbow, rings)
        colours, texture = self._skin(tone, random), 2 * int(random.integers(SKINS))
        contrast, gloss = random.uniform(0.5, 1.3), 0.3 * random.random() ** 2
        if is_gloved:
            colours[: len(hand)], texture, contrast = textures.random_colour(random), _pattern(random), 0.15
        parts = [Part(vertices, self._forearm.faces, colours, self._coordinates, texture, contrast, gloss)]
        if random.random() < _SLEEVED_SHARE:
            parts.append(self._sleeve(hand, to_elbow, rings, random))
        return parts

    def _skin(self, tone: float, random: np.random.Generator) -> Float[np.ndarray, "vertices 3"]:
        """The palm is paler than the back, and the joints are redder."""
        tones, steps = [tone, max(tone, random.uniform(0.45, 0.75)) + 0.05], np.linspace(0, 1, len(_SKIN_BGR))
        back, palm = np.transpose([np.interp(tones, steps, channel) for channel in _SKIN_BGR.T])
        colours = back + self._palm * (palm * _FLUSH ** random.uniform(0, 0.5) - back)
        return colours * (1 + self._flush * random.uniform(0, 2) * (_FLUSH - 1)) * random.normal(1, 0.025, 3)

    def _sleeve(
        self, hand: Vertices, to_elbow: np.ndarray, arm: np.ndarray, random: np.random.Generator
    ) -> Part:
        """A cuff, or now and then a watch strap."""
        start, length = random.exponential(0.03) - 0.012, random.choice([0.02, 0.32], p=[0.2, 0.8])
        metres = start + length * np.array([0, 0.01, 0.15, 0.45, 1])
        slack = 1.1 + random.uniform(0.05, 1.3) * length * np.array([-0.2, 1, 1, 1, 1])
        rings = np.column_stack([metres, np.interp(metres, *arm.T) * slack])
        vertices = self._forearm.attached_to(hand, to_elbow, rings)[len(hand) :]
        return _patterned(
            vertices + random.normal(0, 0.005 * length, vertices.shape), self._sleeve_faces, random
        )


def object_part(box: RoundedBox, random: np.random.Generator) -> Part:
    directions, faces = _sphere()
    rounding = directions.copy()
    if not box.half_sides[:2].any() and box.half_sides[2] and random.random() < 0.7:
        # A rod's ends become flat, as those of a can.
        rounding[:, :2] /= np.linalg.norm(rounding[:, :2], axis=1, keepdims=True) ** 0.9
        rounding[:, 2] *= 0.2
    part = _patterned(box.radius * rounding + np.sign(directions) * box.half_sides, faces, random)
    return part.moved(box.axes.T, box.centre)


def _patterned(vertices: Vertices, faces: Faces, random: np.random.Generator) -> Part:
    colours = np.broadcast_to(textures.random_colour(random), vertices.shape)
    coordinates = vertices @ random.normal(0, textures.PX_PER_M, (3, 3)) * [1, 1, 0] + [128, 128, 0]
    return Part(
        vertices, faces, colours, coordinates, _pattern(random), random.random() ** 2, random.random() ** 3
    )


def _pattern(random: np.random.Generator) -> int:
    return 2 * SKINS + int(random.integers(PATTERNS - 1))


@cache
def _sphere() -> tuple[Vertices, Faces]:
    """A unit sphere with no vertex on the planes between its octants, so that these can move apart."""
    turns, heights = np.meshgrid((np.arange(16) + 0.5) * np.pi / 8, np.linspace(-1.5, 1.5, 8))
    points = np.stack([np.cos(turns) * np.cos(heights), np.sin(turns) * np.cos(heights), np.sin(heights)], -1)
    points = points.reshape(-1, 3)
    faces = ConvexHull(points).simplices
    return points, np.where(np.linalg.det(points[faces])[:, None] > 0, faces, faces[:, ::-1])
