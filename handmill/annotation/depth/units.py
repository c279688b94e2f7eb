"""Whether the depth's unit can be right: a wrong one gives everything the wrong size."""

from collections.abc import Sequence

import numpy as np

from handmill.annotation.depth.locate import find_candidates, nearness
from handmill.annotation.depth.planes import on_planes
from handmill.annotation.depth.points import Camera
from handmill.annotation.depth.sequence import Depth
from handmill.errors import UsageError

# Millimetres, RealSense's SR300, L515 and D405, TUM's PNG files, centimetres and metres.
_COMMON_UNITS_MM = (1, 0.125, 0.25, 0.1, 0.2, 10, 1000)
_HAND_MM, _LEAST_HAND_PX = 180, 24
_NEAREST_MM = 120  # no depth camera sees a whole hand from nearer
_LEAST_FACTOR = 3  # sizes cannot tell closer units apart
_MUCH_BETTER, _AS_GOOD = 1.5, 0.5  # in the logarithm of the likeness to a hand


def check_unit(depths: Sequence[Depth], K: Camera, unit_mm: float) -> None:
    """Refuse a unit if, with a very different one, these frames look much more like a hand."""
    others = [each for each in _COMMON_UNITS_MM if not 1 / _LEAST_FACTOR < each / unit_mm < _LEAST_FACTOR]
    scores = {each: _likeness(depths, K, each / unit_mm) for each in others}
    best = max(scores.values())
    if best > _likeness(depths, K, 1) + _MUCH_BETTER:
        likely = next(each for each in others if scores[each] > best - _AS_GOOD)
        raise UsageError(
            f"with --unit-mm {unit_mm:g}, the nearest things are {_nearest_mm(depths):,.0f} mm away and none "
            f"has the size of a hand: the unit is probably --unit-mm {likely:g}"
        )


def _nearest_mm(depths: Sequence[Depth]) -> float:
    return float(np.median([np.quantile(each[each > 0], 0.02) for each in depths if each.any()] or [0]))


def _likeness(depths: Sequence[Depth], K: Camera, factor: float) -> float:
    """Of the most hand-like thing in the better frames, by its size alone."""
    if not _NEAREST_MM < factor * _nearest_mm(depths) < K[0, 0] * _HAND_MM / _LEAST_HAND_PX:
        return -np.inf
    best = []
    for depth in depths:
        scaled = depth * np.float32(factor)
        candidates = find_candidates(scaled * ~on_planes(scaled, K), K)
        best.append(max((each[3] - nearness(each) for each in candidates), default=-20))
    return float(np.quantile(best, 0.75))
