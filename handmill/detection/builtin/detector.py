"""The built-in detector: MediaPipe's networks, run as seldom as the footage allows."""

import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from handmill.detection.builtin.frame_hands import FrameHands
from handmill.detection.builtin.head import HEAD, read_head
from handmill.detection.builtin.loading import load_networks
from handmill.detection.builtin.people import People
from handmill.detection.builtin.scan import scan
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS, LANDMARKS, PALM, SHA256, weights_folder
from handmill.detection.catalogue import BUILTIN
from handmill.detection.description import DetectorInfo
from handmill.detection.protocol import Bodies, Hand
from handmill.media.frame import Frame

logger = logging.getLogger(__name__)


def _info(networks: Iterable[str], head: bytes | None = None) -> DetectorInfo:
    hashes = "".join(SHA256[name] for name in networks).encode() + (head or HEAD.read_bytes())
    licence = f"{BUILTIN.licence}, but for a 3D stage trained on other data" if head else BUILTIN.licence
    return BUILTIN.model_copy(update={"sha256": hashlib.sha256(hashes).hexdigest(), "licence": licence})


class BuiltinDetector:
    def __init__(self, device: str = "cpu", weights: Path | None = None, head: bytes | None = None) -> None:
        """`head` is the file of another 3D stage than the shipped one."""
        folder, files = weights_folder(weights), list(SHA256)
        if not all((folder / name).exists() for name in (BODY, BODY_LANDMARKS)):
            logger.warning(
                "%s lacks %s or %s, so no hand is searched for from its body", folder, BODY, BODY_LANDMARKS
            )
            files = [PALM, LANDMARKS]
        self.info = _info(files, head)
        self._networks = load_networks(folder, files, device, None if head is None else read_head(head))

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
