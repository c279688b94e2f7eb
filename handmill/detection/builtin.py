"""The built-in detector: MediaPipe's two networks, run as seldom as the footage allows.

Known hands are followed by the landmark network alone. The palm network searches one changed window every
few frames, and a hand that it finds is then followed backwards through the frames that were held back.
"""

import hashlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from handmill.detection.finder import Finder
from handmill.detection.networks import CpuNetwork, Network
from handmill.detection.protocol import Hand
from handmill.detection.search import Search
from handmill.detection.weights import LANDMARKS, PALM, SHA256, weights_folder
from handmill.media.frame import Frame

_HELD_FRAMES = 5
_CLOSE_UP_SHARE = 0.25
_STEP_BACK = 1.7


class BuiltinDetector:
    name = "builtin"
    sha256 = hashlib.sha256("".join(SHA256.values()).encode()).hexdigest()
    licence = "Apache-2.0"

    def __init__(self, device: str = "cpu", weights: Path | None = None) -> None:
        folder = weights_folder(weights)
        self._networks = (_network(folder / PALM, device), _network(folder / LANDMARKS, device))

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        for _, alike in itertools.groupby(frames, key=lambda frame: frame.bgr.shape):
            yield from _scan(Finder(*self._networks, frame) for frame in alike)


def _network(path: Path, device: str) -> Network:
    if device == "cpu":
        return CpuNetwork(path)
    from handmill.detection.torch_networks import TorchNetwork

    return TorchNetwork(path, device)


def _scan(finders: Iterator[Finder]) -> Iterator[tuple[Frame, list[Hand]]]:
    held = deque([next(finders)])
    search = Search(held[0].frame)
    _search_thoroughly(held[0], search)
    for finder in finders:
        lost = finder.follow(held[-1].found)
        followed = len(finder.found)
        finder.discover(
            search.windows(finder.frame, [s.region for s in finder.found], [s.region for s in lost])
        )
        if len(finder.found) > followed:
            search.hurry()
            _trace_back(finder, followed, held)
        held.append(finder)
        if len(held) > _HELD_FRAMES:
            yield held.popleft().result()
    yield from (finder.result() for finder in held)


def _search_thoroughly(finder: Finder, search: Search) -> None:
    """A first frame may be a photo, with no second chance. Go coarse to fine, unless it is a close-up."""
    for windows in search.scales:
        finder.discover(windows)
        if any(sighting.size_px > _CLOSE_UP_SHARE * max(finder.frame.bgr.shape) for sighting in finder.found):
            break
    if not finder.found:
        # The palm network also misses a hand that fills its window.
        (whole,) = search.scales[0]
        finder.discover([replace(whole, side_px=whole.side_px * _STEP_BACK)])
    finder.polish()


def _trace_back(later: Finder, first_new: int, held: Sequence[Finder]) -> None:
    """Follow the hands that were added last into each earlier frame that has fewer of their side."""
    for earlier in reversed(held):
        missing = {
            sighting: patch
            for sighting, patch in list(later.found.items())[first_new:]
            if _count(earlier, sighting.hand.is_left) < _count(later, sighting.hand.is_left)
        }
        later, first_new = earlier, len(earlier.found)
        earlier.follow(missing)


def _count(finder: Finder, is_left: bool) -> int:
    return sum(sighting.hand.is_left == is_left for sighting in finder.found)
