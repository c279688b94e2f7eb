"""The global optimisation: the marks, the appearance and smooth motion, over many frames at once."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from handmill.annotation.depth.similarity import closest_of
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.workers import Workers
from handmill.annotation.terms.appearance import Joints, patch_term
from handmill.annotation.terms.surface import support_term
from handmill.fitting.solver.descent import descend
from handmill.fitting.solver.residuals import Term
from handmill.fitting.solver.rig import Pose, Poses, Rig
from handmill.fitting.solver.sequence import descend_together

_STEPS = 4
_MARGIN_ROWS = 5
_TORN_MM, _TORN_COST = 8, 30


def refine(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    evidence, patterns = workers.evidence, {}
    if not evidence.uses_surface:  # beside the surface, patches add nothing
        closest = enumerate(closest_of(evidence.descriptors, evidence.references, 1)[:, 0])
        patterns = {row: (other, rig.joints(poses[other])) for row, other in closest if row != other}
    return workers.in_stretches("Optimising", partial(_refine, patterns), rig, poses, _MARGIN_ROWS)


def _refine(
    patterns: dict[int, tuple[int, Joints]], evidence: Evidence, rig: Rig, stretch: tuple[int, Poses]
) -> Poses:
    """A row's pattern is its closest reference with that one's joints, which its own should look like."""
    (first, poses), terms = stretch, []
    for row, pose in enumerate(poses, first):
        terms.append(evidence.terms(row, crop := evidence.crop(row)))
        if row in patterns:
            reference, joints = patterns[row]
            terms[-1].append(patch_term(evidence.crop(reference), joints, crop, rig.joints(pose)))
        is_calibrated = crop.sensor.trust == 1 or crop.sensor.offset_mm  # or the table and the skin disagree
        if evidence.uses_surface and is_calibrated and crop.support:
            terms[-1].append(support_term(crop.support))
    is_next = np.diff(evidence.frames[first : first + len(poses)], prepend=-2) == 1
    step_s = np.where(is_next, 1 / evidence.project.info.fps, np.inf)
    smooth = descend_together(rig, poses, terms, step_s, _STEPS)
    return np.array([_unless_torn(rig, *each) for each in zip(smooth, poses, terms, strict=True)])


def _unless_torn(rig: Rig, smooth: Pose, own: Pose, terms: Sequence[Term]) -> Pose:
    """Where frames do not follow each other, smoothing would tear a finger away from its depth."""
    if np.linalg.norm(rig.joints(smooth) - rig.joints(own), axis=1).max() < _TORN_MM:
        return smooth
    rise = descend(rig, smooth, terms, 0).cost - descend(rig, own, terms, 0).cost
    return own if rise > _TORN_COST else smooth
