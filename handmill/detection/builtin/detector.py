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

from handmill.detection.builtin.frame_hands import FrameHands
from handmill.detection.builtin.networks import CpuNetwork, Network
from handmill.detection.builtin.schedule import SearchSchedule
from handmill.detection.builtin.weights import LANDMARKS, PALM, SHA256, weights_folder
from handmill.detection.catalogue import BUILTIN
from handmill.detection.protocol import Hand
from handmill.media.frame import Frame

_HELD_FRAMES = 5
_CLOSE_UP_SHARE = 0.25
_STEP_BACK = 1.7


class BuiltinDetector:
    info = BUILTIN.model_copy(
        update={"sha256": hashlib.sha256("".join(SHA256.values()).encode()).hexdigest()}
    )

    def __init__(self, device: str = "cpu", weights: Path | None = None) -> None:
        folder = weights_folder(weights)
        self._networks = (_network(folder / PALM, device), _network(folder / LANDMARKS, device))

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        for _, alike in itertools.groupby(frames, key=lambda frame: frame.bgr.shape):
            yield from _scan(FrameHands(*self._networks, frame) for frame in alike)


def _network(path: Path, device: str) -> Network:
    if device == "cpu":
        return CpuNetwork(path)
    from handmill.detection.builtin.torch_networks import TorchNetwork

    return TorchNetwork(path, device)


def _scan(frames: Iterator[FrameHands]) -> Iterator[tuple[Frame, list[Hand]]]:
    held = deque([next(frames)])
    schedule = SearchSchedule(held[0].frame)
    _search_thoroughly(held[0], schedule)
    for hands in frames:
        lost = hands.follow(held[-1].found)
        followed = len(hands.found)
        hands.discover(
            schedule.windows(hands.frame, [d.region for d in hands.found], [d.region for d in lost])
        )
        if len(hands.found) > followed:
            schedule.hurry()
            _trace_back(hands, followed, held)
        held.append(hands)
        if len(held) > _HELD_FRAMES:
            yield held.popleft().result()
    yield from (hands.result() for hands in held)


def _search_thoroughly(hands: FrameHands, schedule: SearchSchedule) -> None:
    """A first frame may be a photo, with no second chance. Go coarse to fine, unless it is a close-up."""
    for windows in schedule.scales:
        hands.discover(windows)
        if any(detection.size_px > _CLOSE_UP_SHARE * max(hands.frame.bgr.shape) for detection in hands.found):
            break
    if not hands.found:
        # The palm network also misses a hand that fills its window.
        (whole,) = schedule.scales[0]
        hands.discover([replace(whole, side_px=whole.side_px * _STEP_BACK)])
    hands.augment()


def _trace_back(later: FrameHands, first_new: int, held: Sequence[FrameHands]) -> None:
    """Follow the hands that were added last into each earlier frame that has fewer of their side."""
    for earlier in reversed(held):
        missing = {
            detection: patch
            for detection, patch in list(later.found.items())[first_new:]
            if _count(earlier, detection.hand.is_left) < _count(later, detection.hand.is_left)
        }
        later, first_new = earlier, len(earlier.found)
        earlier.follow(missing)


def _count(hands: FrameHands, is_left: bool) -> int:
    return sum(detection.hand.is_left == is_left for detection in hands.found)
