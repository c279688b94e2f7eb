"""3D for the reference frames, and the shape of the person's hand."""

import logging

from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.workers import Workers
from handmill.annotation.rig import Pose, Rig
from handmill.annotation.shape import MOST_FRAMES, learn_shape
from handmill.annotation.terms.marks import Contradiction, MarkTerm

log = logging.getLogger(__name__)


def learn_rig(workers: Workers) -> Rig:
    evidence, model = workers.evidence, workers.evidence.project.model
    rows = evidence.references[:: -(-len(evidence.marks) // MOST_FRAMES)].tolist()
    poses = [pose for pose, _ in workers.map("Measuring the hand", _lift, Rig(model), rows)]
    return learn_shape(model, poses, [evidence.terms(row, evidence.crop(row)) for row in rows])


def lift_references(workers: Workers, rig: Rig) -> dict[int, Pose]:
    """Each reference's pose, by row. Marks that contradict the others are logged, and count for little."""
    rows, poses = list(workers.evidence.marks), {}
    for row, (pose, contradictions) in zip(
        rows, workers.map("Lifting references", _lift, rig, rows), strict=True
    ):
        poses[row] = pose
        if contradictions:
            log.warning("Frame %d: %s", workers.evidence.frames[row], contradictions[0].message)
    return poses


def _lift(evidence: Evidence, rig: Rig, row: int) -> tuple[Pose, list[Contradiction]]:
    crop = evidence.crop(row)
    marks = MarkTerm(evidence.marks[row], crop)
    pose = lift(rig, crop, marks, evidence.surface_terms(crop)).pose
    return pose, marks.contradictions(rig.posed(pose).joints)
