"""Rendered hands among the samples, for the poses and viewpoints that a small dataset lacks."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils import data

from handmill.hand.affine import compose, moved
from handmill.hand.model import HandModel
from handmill.network.data import views
from handmill.network.data.labelled import rendered_crop
from handmill.network.data.samples import Draw, HandDataset
from handmill.rendering.renderer import Renderer
from handmill.stages.crops import CROP_PX, MARGIN

_POSES = (100, 4000)


def chances_to_stay(sizes: Mapping[str, int], share: float) -> dict[str, float]:
    """For a sample of each source, if `share` of all must go and the largest sources give way first."""
    counts = np.array(list(sizes.values()))
    caps = np.unique([0, *counts])
    cap = np.interp((1 - share) * counts.sum(), [np.minimum(counts, each).sum() for each in caps], caps)
    return {source: min(1.0, float(cap) / size) for source, size in sizes.items()}


class WithRendered(data.Dataset[dict[str, Any]]):
    """Samples of which `share` give way to a rendered hand, in a run that draws about `draws` of them.

    An item has the `image` and `vertices` of an augmented view.
    """

    def __init__(self, samples: HandDataset, model: HandModel, share: float, draws: int) -> None:
        self.samples, self.renderer = samples, _renderer(model, int(np.clip(share * draws, *_POSES)))
        sources = (source for each in samples.datasets for source in each.ledger if source.kept)
        sizes = {source.id: source.kept for source in sources if source.split == samples.split}
        self._chances = chances_to_stay(sizes, share)

    def stored(self, draw: Draw) -> dict[str, Any] | None:
        """The sample's columns, unless it gives way."""
        stored = self.samples.stored(draw.row)
        stays = np.random.default_rng([draw.seed, 1]).random() < self._chances.get(stored["source_id"], 1)
        return stored if stays else None

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        if self.stored(draw):
            item = self.samples[draw]
            return {"image": item["image"], "vertices": item["vertices"]}
        random, size_px = np.random.default_rng([draw.seed, 2]), self.samples.size_px
        hand = rendered_crop(self.renderer, round(size_px * MARGIN / views.VIEW_MARGIN), random)
        zoom = CROP_PX / len(hand.bgr)
        to_stored = np.column_stack([zoom * np.eye(2), np.full(2, (zoom - 1) / 2)])
        view = compose(views.view_map(size_px, mirror=False, random=random), to_stored)
        rgb = cv2.cvtColor(cv2.warpAffine(hand.bgr, view, (size_px, size_px)), cv2.COLOR_BGR2RGB)
        vertices = moved(hand.vertices, view)
        return {
            "image": torch.from_numpy(views.disturb(rgb, random)).permute(2, 0, 1),
            "vertices": torch.from_numpy(vertices - (0, 0, vertices[:, 2].mean())).float(),
        }


@lru_cache(maxsize=1)
def _renderer(model: HandModel, poses: int) -> Renderer:
    return Renderer(model, np.random.default_rng(0), poses)
