"""Training views as the frozen trunk sees them. Each costs one pass of the trunk, and serves many steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from handmill.detection.builtin.landmarks import SIZE_PX, region_around
from handmill.detection.builtin.regions import Region
from handmill.hand.arrays import Picture
from handmill.network.data.labelled import LabelledCrop
from handmill.network.settings import VIEWS_A_CROP
from handmill.rendering.damage import damage

Views = dict[str, Tensor]
"""One row a view: the trunk's taps, and the label in crop sides from the view's corner."""

MIN_PRESENCE = 0.1  # below it, the trunk sees nothing of a hand
_MISFRAMING = (0.03, 0.03, 0.08, 0.13)  # across and down in sides, then the zoom's logarithm and the turn


def jittered(region: Region, random: np.random.Generator) -> Region:
    """A crop as far from the ideal one as the detector's are, half the time in a mirror."""
    x, y, zoom, turn = random.normal(0, _MISFRAMING) * random.choice([0.6, 1, 2], p=[0.4, 0.45, 0.15])
    x, y = region.centre + region.side_px * np.array([x, y])
    side_px = region.side_px * np.exp(0.02 + zoom)
    return replace(
        region, x=x, y=y, side_px=side_px, angle=region.angle + turn, mirrored=random.random() < 0.5
    )


def training_views(
    crops: Sequence[LabelledCrop],
    patterns: Sequence[Picture],
    trunk: Callable[[np.ndarray], dict[str, Tensor]],
    random: np.random.Generator,
) -> Views:
    """The first view of each crop is as the labeller saw it, and the others are harder."""
    pictures, labels = zip(
        *(_view(crop, patterns if n else (), random) for crop in crops for n in range(VIEWS_A_CROP)),
        strict=True,
    )
    columns = {name: torch.from_numpy(np.array([each[name] for each in labels])) for name in labels[0]}
    taps = trunk(np.stack(pictures))
    columns |= {name: taps[name] for name in ("points", "presence", "pooled", "at_joints")}
    return {name: column.half() for name, column in columns.items()}


def _view(
    crop: LabelledCrop, patterns: Sequence[Picture], random: np.random.Generator
) -> tuple[Picture, dict[str, np.ndarray | bool]]:
    rough_px = crop.joints[:, :2] + random.normal(0, 0.008 * len(crop.bgr), (21, 2))
    region = jittered(region_around(rough_px), random)
    bgr, joints = region.crop(crop.bgr, SIZE_PX, cv2.BORDER_REPLICATE), _placed(crop.joints, region)
    shows = np.ones(21, bool)
    if patterns:
        bgr, shows = damage(bgr, SIZE_PX * joints[:, :2] - 0.5, patterns, random)
    return bgr, {
        "joints": joints,
        "vertices": _placed(crop.vertices, region),
        "joints_m": np.column_stack([crop.joints_m[:, :2] @ region.axes.T, crop.joints_m[:, 2]]),
        "visibility": crop.visibility * shows,
        "weights": crop.weights,
        "is_left": crop.is_left != region.mirrored,
        "is_rendered": crop.is_rendered,
    }


def _placed(points_px: np.ndarray, region: Region) -> np.ndarray:
    across = (points_px[:, :2] - region.centre) @ region.axes.T / region.side_px + 0.5
    return np.column_stack([across, points_px[:, 2] / region.side_px]).astype(np.float32)
