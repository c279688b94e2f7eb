"""Measuring the depth camera by the hands that were fitted to its frames."""

from collections.abc import Sequence

import numpy as np

from handmill.annotation.depth.crop import Crop
from handmill.fitting.solver.rig import Posed, Rig

_SHARP_MM = 1.5  # bare hands stay below this median gap with cameras that resolve fingers
_LEAST_TRUST = 0.35
_FLESH_MM = 3.0  # by which a resting palm gives way
_FEWEST_RESTING = 3


def trust_from(roughnesses_mm: Sequence[float]) -> float:
    """Rougher depth counts for less twice over: its errors are larger, and neighbouring points share them."""
    return float(np.clip((_SHARP_MM / np.median(roughnesses_mm)) ** 2, _LEAST_TRUST, 1))


def sunk_mm(rig: Rig, posed: Posed, crop: Crop) -> float:
    """By how much the palm's middle is nearer to the table than even a flat palm's can be, along the ray."""
    if crop.support is None:
        return 0
    palm = posed.points[rig.is_palm]
    centred = palm - (middle := palm.mean(axis=0))
    thickness_mm = np.ptp(np.quantile(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0], [0.02, 0.98]))
    slant = max(-middle @ crop.support.normal / middle[2], 0.5)
    return float((thickness_mm / 2 - crop.support.heights_mm(middle)) / slant)


def offset_from(depths_sunk_mm: Sequence[float]) -> float:
    """A palm cannot enter a table. If it seems to, the camera reads skin as further away than it is.

    A palm that hovers shows only a part of that, so the deeper frames are taken. Blur flattens a resting
    hand most, so for a hand in the air the offset is between none and that one: the middle errs least.
    """
    sunk = [each for each in depths_sunk_mm if each > _FLESH_MM]
    return float(np.quantile(sunk, 0.75) - _FLESH_MM) / 2 if len(sunk) >= _FEWEST_RESTING else 0
