"""Whether the depth's unit can be right: a wrong one gives everything the wrong distance and size."""

from collections.abc import Sequence

import numpy as np

from handmill.annotation.depth.sequence import Depth
from handmill.errors import UsageError

# The commonest first: millimetres, RealSense's SR300, metres, its L515 and D405, TUM's files, centimetres.
_COMMON_UNITS_MM = (1, 0.125, 1000, 0.25, 0.1, 0.2, 10)
_NEAREST_MM, _FURTHEST_MM = 150, 2000  # a nearer hand overfills the frame, and a further one has no fingers
_USUAL_MM = (250, 1500)


def check_unit(depths: Sequence[Depth], unit_mm: float) -> None:
    """Refuse a unit with which no hand could be annotated, as all is too far or too much is too near."""
    quantiles = [np.quantile(each[each > 0], [0.005, 0.1]) for each in depths if each.any()]
    if not quantiles:
        return
    nearest_mm, tenth_mm = np.min(quantiles, axis=0)[0], np.median(quantiles, axis=0)[1]
    if nearest_mm <= _FURTHEST_MM and tenth_mm >= _NEAREST_MM:
        return
    distance_mm = nearest_mm if nearest_mm > _FURTHEST_MM else tenth_mm
    fitting = [
        each for each in _COMMON_UNITS_MM if _USUAL_MM[0] < distance_mm * each / unit_mm < _USUAL_MM[1]
    ]
    raise UsageError(
        f"with --unit-mm {unit_mm:g}, the nearest things are {distance_mm:,.0f} mm away, but a hand must be "
        f"within {_NEAREST_MM} to {_FURTHEST_MM:,} mm"
        + (f": the unit is probably --unit-mm {fitting[0]:g}" if fitting else "")
    )


def likely_unit_mm(unit_mm: float, oversize: float) -> float:
    """The common unit with which a hand that seems `oversize` times its size would have the right one."""
    fitting = (each for each in _COMMON_UNITS_MM if 0.6 < oversize * each / unit_mm < 1.4)
    return next(fitting, float(f"{unit_mm / oversize:.1g}"))
