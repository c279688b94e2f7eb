"""The best pose for a frame without marks. The page opens on it, and the solver tries it too."""

from collections.abc import Sequence

import numpy as np

from handmill.annotation.depth.crop import Crop
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.recover import recover
from handmill.annotation.terms.appearance import flowed, patch_term
from handmill.annotation.terms.marks import Marks, MarkTerm
from handmill.annotation.terms.surface import surface_term
from handmill.fitting.solver.descent import descend
from handmill.fitting.solver.residuals import Term, position_term
from handmill.fitting.solver.rig import WRIST, Pose, Rig

SOURCES = 3  # frames that a guess is transferred from
_PATCH_SLACK = 3.0  # beside the surface, patches are the weaker evidence
_FLOW_SIGMA_MM = 2.0


def guess(
    rig: Rig,
    crop: Crop,
    sources: Sequence[tuple[Crop, Pose]],
    starts: Sequence[Pose] = (),
    proposed: Marks | None = None,
) -> Pose:
    """From the poses of frames that look alike, other `starts`, and proposed marks or else a search."""
    surface = [surface_term(crop)]
    starts = [*starts, *(transfer(rig, source, pose, crop, surface) for source, pose in sources)]
    if proposed:
        return lift(rig, crop, MarkTerm(proposed, crop), surface, starts).pose
    return recover(rig, crop, surface, starts)


def transfer(rig: Rig, source: Crop, pose: Pose, target: Crop, terms: Sequence[Term]) -> Pose:
    """Align by dense flow, then optimise for patch similarity and the target's own terms."""
    joints = rig.joints(pose)
    aligned = flowed(source, joints, target)
    start = descend(
        rig, shifted(pose, (aligned - joints).mean(axis=0)), [position_term(aligned, _FLOW_SIGMA_MM)], 2
    )
    patches = patch_term(source, joints, target, aligned, _PATCH_SLACK if terms else 1)
    return descend(rig, start.pose, [patches, *terms], 8).pose


def shifted(pose: Pose, shift_mm: np.ndarray) -> Pose:
    moved = pose.copy()
    moved[WRIST] += shift_mm
    return moved
