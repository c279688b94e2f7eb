"""The built-in detector: MediaPipe's two networks, run as seldom as the footage allows.

Known hands are followed by the landmark network alone. The palm network searches one changed window every
few frames, and a hand that it finds is then followed backwards through the frames that were held back.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from handmill.detection.finder import Finder, distinct
from handmill.detection.networks import CpuNetwork, Network
from handmill.detection.protocol import Hand
from handmill.detection.regions import Region
from handmill.detection.scenes import is_cut, thumbnail
from handmill.detection.search import Search
from handmill.detection.sightings import Sighting
from handmill.detection.weights import LANDMARKS, PALM, SHA256, weights_folder
from handmill.media.frame import Frame

_HELD_FRAMES = 5
_SEARCH_EVERY_S = 0.35
_LOST_WINDOW_PER_REGION = 3.5
_CLOSE_UP_SHARE = 0.25
_STILL_PX = 64


class BuiltinDetector:
    name = "builtin"
    sha256 = hashlib.sha256("".join(SHA256.values()).encode()).hexdigest()
    licence = "Apache-2.0"

    def __init__(self, device: str = "cpu", weights: Path | None = None) -> None:
        folder = weights_folder(weights)
        self._networks = (_network(folder / PALM, device), _network(folder / LANDMARKS, device))

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        held: deque[_Seen] = deque()
        before = None
        for frame in frames:
            seen, small = _Seen(frame, Finder(*self._networks, frame.bgr)), thumbnail(frame.bgr)
            if before is None or is_cut(before, small):
                yield from (earlier.result() for earlier in held)
                held.clear()
                search, searched_s = Search(frame.bgr.shape[1], frame.bgr.shape[0], small), frame.timestamp
                _open_shot(seen, search, is_first=before is None)
            else:
                windows = [_around(lost) for lost in _carry(held[-1], seen)]
                search.notice(small, [s.region for s in (*held[-1].sightings, *seen.sightings)])
                if not windows and frame.timestamp - searched_s > _SEARCH_EVERY_S:
                    windows, searched_s = search.take_next(), frame.timestamp
                new = seen.add(seen.finder.discover(windows, seen.sightings))
                _trace_back(new, seen, held)
            before = small
            held.append(seen)
            if len(held) > _HELD_FRAMES:
                yield held.popleft().result()
        yield from (earlier.result() for earlier in held)


def _network(path: Path, device: str) -> Network:
    if device == "cpu":
        return CpuNetwork(path)
    from handmill.detection.torch_networks import TorchNetwork

    return TorchNetwork(path, device)


@dataclass
class _Seen:
    """A frame whose hands may still grow in number. Each has a small crop of the frame that it was seen in."""

    frame: Frame
    finder: Finder
    stills: dict[Sighting, np.ndarray] = field(default_factory=dict)
    tried: list[Sighting] = field(default_factory=list)

    @property
    def sightings(self) -> list[Sighting]:
        return list(self.stills)

    def still(self, sighting: Sighting) -> np.ndarray:
        return sighting.region.crop(self.frame.bgr, _STILL_PX, cv2.BORDER_REPLICATE)

    def add(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        new = distinct(sightings, self.sightings)
        self.stills |= {sighting: self.still(sighting) for sighting in new}
        return new

    def result(self) -> tuple[Frame, list[Hand]]:
        return self.frame, [sighting.hand for sighting in self.stills]


def _open_shot(seen: _Seen, search: Search, *, is_first: bool) -> None:
    """Search coarse to fine, unless a hand shows this to be a close-up. A first frame may be a photo."""
    found: list[Sighting] = []
    for scale in range(3 if is_first else 2):
        found += seen.finder.discover(search.take_scale(scale), found)
        if any(s.size_px > _CLOSE_UP_SHARE * max(seen.frame.bgr.shape) for s in found):
            break
    seen.add(seen.finder.polish(found) if is_first else found)


def _carry(source: _Seen, target: _Seen, sightings: Sequence[Sighting] | None = None) -> list[Sighting]:
    """Bring hands from one frame into its neighbour, and return those that are lost."""
    moved = []
    for sighting in source.sightings if sightings is None else sightings:
        if _is_still(source.stills[sighting], target.still(sighting)):
            if distinct([sighting], target.sightings):
                target.stills[sighting] = source.stills[sighting]
        else:
            moved.append(sighting)
    followed = target.finder.follow(moved)
    kept = target.add([sighting for sighting in followed if sighting])
    return [before for before, after in zip(moved, followed, strict=True) if after not in kept]


def _trace_back(new: list[Sighting], seen: _Seen, held: Sequence[_Seen]) -> None:
    for earlier in reversed(held):
        known = earlier.sightings
        new = [s for s in new if not _has_match(s, known, seen.sightings)]
        if not new:
            return
        _carry(seen, earlier, new)
        new, seen = earlier.sightings[len(known) :], earlier


def _has_match(new: Sighting, earlier: Sequence[Sighting], current: Sequence[Sighting]) -> bool:
    """Whether the earlier frame already has as many hands of this side."""
    count = [sum(s.hand.is_left == new.hand.is_left for s in group) for group in (earlier, current)]
    return count[0] >= count[1]


def _around(lost: Sighting) -> Region:
    return Region(lost.region.x, lost.region.y, lost.region.side_px * _LOST_WINDOW_PER_REGION)


def _is_still(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether next to no pixel changed by more than a fraction of the crop's contrast."""
    before, after = (cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) for crop in (before, after))
    contrast = cv2.meanStdDev(before)[1].item()
    return np.count_nonzero(cv2.absdiff(before, after) > 0.35 * contrast) < 0.01 * before.size
