"""The global optimisation: the marks, the appearance and smooth motion, over many frames at once."""

from functools import partial

import numpy as np

from handmill.annotation.depth.similarity import closest_of
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.workers import Workers
from handmill.annotation.terms.appearance import Joints, patch_term
from handmill.fitting.solver.rig import Poses, Rig
from handmill.fitting.solver.sequence import descend_together

_STEPS = 4
_MARGIN_ROWS = 5


def refine(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    evidence, patterns = workers.evidence, {}
    if not evidence.uses_surface:  # beside the surface, patches add nothing
        closest = enumerate(closest_of(evidence.descriptors, evidence.references))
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
    is_next = np.diff(evidence.frames[first : first + len(poses)], prepend=-2) == 1
    return descend_together(
        rig, poses, terms, np.where(is_next, 1 / evidence.project.info.fps, np.inf), _STEPS
    )
