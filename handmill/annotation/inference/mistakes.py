"""Mistakes in a project's description that its marks give away: the wrong side, and the wrong unit."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist

from handmill.annotation.depth.crop import Crop
from handmill.annotation.depth.units import likely_unit_mm
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.lift import FEWEST_PLACED, lift
from handmill.annotation.terms.marks import Marks, MarkTerm
from handmill.annotation.terms.surface import surface_term
from handmill.errors import UsageError
from handmill.fitting.solver.rig import Rig

_FRAMES = 7
_SPAN_MM = 100  # a fifth of the pairs of joints are further apart than this, in a usual view
_MOST_OVERSIZE = 3
_CLEARLY_WORSE = 0.15  # of the cost


def check_description(evidence: Evidence) -> None:
    rows = [
        row for row in evidence.references.tolist() if len(evidence.marks_of(row).pixels) >= FEWEST_PLACED
    ]
    if rows:
        marked = [(evidence.marks_of(row), evidence.crop(row)) for row in rows[:: -(-len(rows) // _FRAMES)]]
        _check_size(marked, evidence.project.info.unit_mm)
        _check_side(marked, Rig(evidence.project.model), evidence.project.info.is_left)


def _check_size(marked: list[tuple[Marks, Crop]], unit_mm: float | None) -> None:
    spans_mm = [
        np.quantile(pdist(marks.pixels), 0.8) * crop.centre[2] / crop.frame_camera[0, 0]
        for marks, crop in marked
    ]
    oversize = float(np.median(spans_mm)) / _SPAN_MM
    if unit_mm and oversize and not 1 / _MOST_OVERSIZE < oversize < _MOST_OVERSIZE:
        raise UsageError(
            f"the marked hand is {oversize:.2g} times the size of a hand: start a project with the right "
            f"unit, which is probably --unit-mm {likely_unit_mm(unit_mm, oversize):g}"
        )


def _check_side(marked: list[tuple[Marks, Crop]], rig: Rig, is_left: bool) -> None:
    """From behind, a flat hand looks like the other one's palm. So nearly all frames must agree."""
    own, other = np.array(
        [
            [_cost(rig, marks, replace(crop, is_left=side)) for marks, crop in marked]
            for side in (is_left, not is_left)
        ]
    )
    if np.mean(other < own) > 0.8 and np.median((own - other) / np.abs(other)) > _CLEARLY_WORSE:
        raise UsageError(
            f"the marked frames show a {'right' if is_left else 'left'} hand: "
            "change the side with F in `handmill annotate edit`"
        )


def _cost(rig: Rig, marks: Marks, crop: Crop) -> float:
    return lift(rig, crop, MarkTerm(marks, crop), [surface_term(crop)]).cost
