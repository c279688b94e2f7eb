"""Training views of rendered hands, for the poses and viewpoints that a small dataset lacks.

Each one borrows its skin and its background from real samples.
"""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch.utils import data

from handmill.hand.affine import compose, moved
from handmill.hand.arrays import Picture
from handmill.hand.forearm import Forearm
from handmill.hand.model import HandModel
from handmill.hand.prior import pose_corpus
from handmill.hand.render import paint, vertex_normals
from handmill.hand.skinning import Mesh, pose_hand
from handmill.network.data import views
from handmill.network.data.samples import Draw, HandDataset, evenly_spaced
from handmill.stages.crops import CROP_PX, MARGIN

Points = Float[np.ndarray, "points 3"]

_HANDS, _LENDERS = 2048, 512
_FOREARM_RINGS = ((0.29, 1.4),)
_WHOLE_CROP = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25]])  # at half its size


def random_parameters(
    model: HandModel, count: int, random: np.random.Generator
) -> tuple[Float[np.ndarray, "count 45"], Float[np.ndarray, "count 10"]]:
    """Poses of the corpus, each moved a little towards another, and random shapes."""
    first, second = random.choice(pose_corpus(model), (2, count))
    hand_pose = first + (second - first) * random.uniform(0, 0.3, (count, 1))
    return hand_pose.astype(np.float32), random.standard_normal((count, 10), np.float32)


def chances_to_stay(sizes: Mapping[str, int], share: float) -> dict[str, float]:
    """For a sample of each source, if `share` of all must go and the largest sources give way first."""
    counts = np.array(list(sizes.values()))
    caps = np.unique([0, *counts])
    cap = np.interp((1 - share) * counts.sum(), [np.minimum(counts, each).sum() for each in caps], caps)
    return {source: min(1.0, float(cap) / size) for source, size in sizes.items()}


class WithRendered(data.Dataset[dict[str, Any]]):
    """The `image` and `vertices` of augmented samples, of which `share` give way to a rendering."""

    def __init__(self, samples: HandDataset, model: HandModel, share: float) -> None:
        self.samples, self.forearm = samples, Forearm(model.faces, _FOREARM_RINGS)
        sources = (source for each in samples.datasets for source in each.ledger if source.kept)
        sizes = {source.id: source.kept for source in sources if source.split == samples.split}
        self.chances = chances_to_stay(sizes, share)
        random, zero = np.random.default_rng(0), np.zeros((_HANDS, 3), np.float32)
        self.bank = pose_hand(model, zero, *random_parameters(model, _HANDS, random), zero)
        rows = evenly_spaced(len(samples), _LENDERS)
        lenders = [(self._chance(real), *_picture_and_mesh(real)) for real in map(samples.stored, rows)]
        weights, self.pictures, self.meshes = map(np.array, zip(*lenders, strict=True))
        self.weights = weights / weights.sum()

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        random = np.random.default_rng([draw.seed, 1])
        if random.random() < self._chance(self.samples.stored(draw.row)):
            item = self.samples[draw]
            return {"image": item["image"], "vertices": item["vertices"]}
        rgb, vertices = self.render(random)
        return {
            "image": torch.from_numpy(views.disturb(rgb, random)).permute(2, 0, 1),
            "vertices": torch.from_numpy(vertices.astype(np.float32)),
        }

    def _chance(self, real: dict[str, Any]) -> float:
        return self.chances.get(real["source_id"], 1)

    def render(self, random: np.random.Generator) -> tuple[Picture, Points]:
        size_px, number = self.samples.size_px, random.integers(_HANDS)
        for_skin, for_background = random.choice(len(self.weights), 2, p=self.weights)
        skin = _skin(self.pictures[for_skin], self.meshes[for_skin], random)
        hand = Mesh(self.bank.vertices[number], self.bank.joints[number])
        arm = self.forearm.attached_to(hand.vertices, np.array([1, *random.normal(0, 0.3, 2)]))
        posed, faces = np.concatenate([hand.joints, arm]), self.forearm.faces
        placed = _in_view(posed @ Rotation.random(rng=random).as_matrix(), size_px, random)
        shown, label = placed[21:], placed[21:][: len(hand.vertices)]
        rgb = _background(self.pictures[for_background], size_px, random)
        paint(
            rgb, shown, faces, skin[self.forearm.hand_vertex] * _shading(vertex_normals(shown, faces), random)
        )
        return cv2.GaussianBlur(rgb, (3, 3), random.uniform(0.3, 1)), label - (0, 0, label[:, 2].mean())


def _picture_and_mesh(real: dict[str, Any]) -> tuple[Picture, Points]:
    mesh = moved(real["vertices"], compose(_WHOLE_CROP, real["crop"]))
    return views.cut_view(real["image"], _WHOLE_CROP, CROP_PX // 2), mesh


def _skin(rgb: Picture, vertices: Points, random: np.random.Generator) -> Points:
    """The real hand's colour at each vertex, evened out, since some vertices miss the hand."""
    x, y = vertices[:, :2].round().astype(int).clip(0, len(rgb) - 1).T
    colours = rgb[y, x].astype(np.float32)
    usual = np.median(colours[::8], axis=0)
    return usual + (colours - usual).clip(-30, 30) * random.random()


def _in_view(points: Points, size_px: int, random: np.random.Generator) -> Points:
    """Framed as a real hand is, by its joints, which are the first 21 points."""
    low, high = points[:21].min(axis=0), points[:21].max(axis=0)
    in_crop = (points - (low + high) / 2) * CROP_PX / MARGIN / (high - low)[:2].max() + (CROP_PX - 1) / 2
    return moved(in_crop, views.view_map(size_px, mirror=False, random=random))


def _background(rgb: Picture, size_px: int, random: np.random.Generator) -> Picture:
    """A corner of a real crop, which the hand in its middle hardly reaches, with some clutter."""
    side = random.integers(len(rgb) // 4, len(rgb) // 2)
    corner = np.rot90(rgb, int(random.integers(4)))[:side, :side]
    turned = np.ascontiguousarray(np.rot90(corner, int(random.integers(4))))
    background = cv2.resize(turned, (size_px, size_px))
    for start, end in random.integers(0, size_px, (random.integers(7), 2, 2)).tolist():
        colour = rgb[tuple(random.integers(len(rgb), size=2))] + random.normal(0, 25, 3)
        cv2.line(background, start, end, colour.tolist(), 1 + int(size_px / 4 * random.random() ** 3))
    return background


def _shading(normals: Points, random: np.random.Generator) -> Float[np.ndarray, "points 1"]:
    """One lamp on the camera's side, and darker outlines."""
    lamp = np.array([*random.normal(0, 0.8, 2), -1])
    lit = (normals @ lamp / np.linalg.norm(lamp)).clip(0, 1)[:, None]
    directed, outline = random.uniform(0.1, 0.7), random.uniform(0.1, 0.5)
    return 1 + directed * (lit - 0.55) + outline * (np.abs(normals[:, 2:]) - 0.7)
