"""The built-in detector."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from handmill.detection.looks import look_at, region_around
from handmill.detection.networks import CpuNetwork
from handmill.detection.palms import find_palms
from handmill.detection.protocol import Hand
from handmill.detection.regions import Region
from handmill.detection.weights import LANDMARKS, PALM, SHA256, weights_folder
from handmill.media.frame import Frame


class BuiltinDetector:
    name = "builtin"
    sha256 = SHA256[LANDMARKS]
    licence = "Apache-2.0"

    def __init__(self, device: str = "cpu", weights: Path | None = None) -> None:
        folder = weights_folder(weights)
        self._palms, self._landmarks = CpuNetwork(folder / PALM), CpuNetwork(folder / LANDMARKS)

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        for frame in frames:
            height, width = frame.bgr.shape[:2]
            palms = find_palms(self._palms, frame.bgr, [Region(width / 2, height / 2, max(width, height))])
            looks = look_at(self._landmarks, frame.bgr, [palm.region for palm in palms])
            regions = [region_around(look.keypoints) for look in looks if look.presence > 0.5]
            yield (
                frame,
                [
                    Hand(look.keypoints, np.full(21, look.presence), look.left > 0.5, look.depth, look.world)
                    for look in look_at(self._landmarks, frame.bgr, regions)
                    if look.presence > 0.5
                ],
            )
