"""3D for the reference frames, and the shape of the person's hand."""

import logging

from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.workers import Workers
from handmill.annotation.terms.marks import Contradiction, MarkTerm
from handmill.fitting.solver.descent import descend
from handmill.fitting.solver.rig import Pose, Rig
from handmill.fitting.solver.shape import MOST_FRAMES, learn_shape

log = logging.getLogger(__name__)


def lift_references(workers: Workers) -> tuple[Rig, dict[int, Pose]]:
    """The hand, and each reference's pose by row. Marks that contradict the others count for little."""
    evidence, rows = workers.evidence, list(workers.evidence.marks)
    poses = workers.map("Measuring the hand", _lift, Rig(evidence.project.model), rows)
    some = slice(None, None, -(-len(rows) // MOST_FRAMES))
    terms = [evidence.terms(row, evidence.crop(row)) for row in rows[some]]
    rig = learn_shape(evidence.project.model, poses[some], terms)
    refitted = workers.map("Lifting references", _refit, rig, list(zip(rows, poses, strict=True)))
    for row, (_, contradictions) in zip(rows, refitted, strict=True):
        if contradictions:
            log.warning("Frame %d: %s", evidence.frames[row], contradictions[0].message)
    return rig, {row: pose for row, (pose, _) in zip(rows, refitted, strict=True)}


def _lift(evidence: Evidence, rig: Rig, row: int) -> Pose:
    crop = evidence.crop(row)
    return lift(rig, crop, MarkTerm(evidence.marks[row], crop), evidence.surface_terms(crop)).pose


def _refit(evidence: Evidence, rig: Rig, start: tuple[int, Pose]) -> tuple[Pose, list[Contradiction]]:
    row, crop = start[0], evidence.crop(start[0])
    pose = descend(rig, start[1], evidence.terms(row, crop), 15).pose
    return pose, MarkTerm(evidence.marks[row], crop).contradictions(rig.joints(pose))
