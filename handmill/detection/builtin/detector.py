"""The built-in detector: MediaPipe's networks, run as seldom as the footage allows."""

import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from handmill.detection.builtin.frame_hands import FrameHands
from handmill.detection.builtin.head import HEAD, with_head
from handmill.detection.builtin.networks import CpuNetwork, Network, read_graph
from handmill.detection.builtin.people import People
from handmill.detection.builtin.scan import scan
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS, LANDMARKS, PALM, SHA256, weights_folder
from handmill.detection.catalogue import BUILTIN
from handmill.detection.description import DetectorInfo
from handmill.detection.protocol import Bodies, Hand
from handmill.media.frame import Frame

logger = logging.getLogger(__name__)


def _info(networks: Iterable[str]) -> DetectorInfo:
    hashes = "".join(SHA256[name] for name in networks).encode() + HEAD.read_bytes()
    return BUILTIN.model_copy(update={"sha256": hashlib.sha256(hashes).hexdigest()})


class BuiltinDetector:
    info = _info(SHA256)

    def __init__(self, device: str = "cpu", weights: Path | None = None) -> None:
        folder = weights_folder(weights)
        self._networks = {name: _load(folder / name, device) for name in (PALM, LANDMARKS)}
        if all((folder / name).exists() for name in (BODY, BODY_LANDMARKS)):
            self._networks |= {
                name: _load_on_first_use(folder / name, device) for name in (BODY, BODY_LANDMARKS)
            }
        else:
            logger.warning(
                "%s lacks %s or %s, so no hand is searched for from its body", folder, BODY, BODY_LANDMARKS
            )
            self.info = _info(self._networks)

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        return ((frame, hands) for frame, hands, _ in self._scan(frames, None))

    def detect_people(
        self, path: Path, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, list[Hand], Bodies | None]]:
        return self._scan(frames, People() if BODY in self._networks else None)

    def _scan(
        self, frames: Iterable[Frame], people: People | None
    ) -> Iterator[tuple[Frame, list[Hand], Bodies | None]]:
        for _, alike in itertools.groupby(frames, key=lambda frame: frame.bgr.shape):
            for hands in scan((FrameHands(self._networks, frame) for frame in alike), people):
                bodies = (
                    None
                    if hands.poses is None
                    else np.reshape([each.joints for each in hands.poses], (-1, 6, 3))
                )
                yield hands.frame, [each.release() for each in hands.found], bodies


def _load(path: Path, device: str) -> Network:
    graph = read_graph(path, outputs=2 if path.name == BODY_LANDMARKS else None, signed=path.name == BODY)
    graph = with_head(graph) if path.name == LANDMARKS else graph
    if device == "cpu":
        return CpuNetwork(graph)
    from handmill.detection.builtin.torch_networks import TorchNetwork

    return TorchNetwork(graph, device)


def _load_on_first_use(path: Path, device: str) -> Network:
    """Much footage has no call for the pose networks."""
    loaded = cache(partial(_load, path, device))
    return lambda crops: loaded()(crops)
