"""The built-in detector: MediaPipe's networks, run as seldom as the footage allows."""

import hashlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from handmill.detection.builtin.frame_hands import FrameHands
from handmill.detection.builtin.head import HEAD, with_head
from handmill.detection.builtin.networks import CpuNetwork, Network, read_graph
from handmill.detection.builtin.scan import scan
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS, LANDMARKS, PALM, SHA256, weights_folder
from handmill.detection.catalogue import BUILTIN
from handmill.detection.protocol import Hand
from handmill.media.frame import Frame


class BuiltinDetector:
    info = BUILTIN.model_copy(
        update={"sha256": hashlib.sha256("".join(SHA256.values()).encode() + HEAD.read_bytes()).hexdigest()}
    )

    def __init__(self, device: str = "cpu", weights: Path | None = None) -> None:
        self._folder, self._device, self._loading = weights_folder(weights), device, threading.Lock()
        self._networks = {name: self._load(name) for name in (PALM, LANDMARKS)}

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        for _, alike in itertools.groupby(frames, key=lambda frame: frame.bgr.shape):
            for hands in scan(FrameHands(self._network, frame) for frame in alike):
                yield hands.frame, [each.release() for each in hands.found]

    def _network(self, name: str) -> Network:
        """The pose networks are loaded on first use, since much footage has no call for them."""
        if name not in self._networks:
            with self._loading:
                self._networks[name] = self._networks.get(name) or self._load(name)
        return self._networks[name]

    def _load(self, name: str) -> Network:
        graph = read_graph(
            self._folder / name, outputs=2 if name == BODY_LANDMARKS else None, signed=name == BODY
        )
        graph = with_head(graph) if name == LANDMARKS else graph
        if self._device == "cpu":
            return CpuNetwork(graph)
        from handmill.detection.builtin.torch_networks import TorchNetwork

        return TorchNetwork(graph, self._device)
