"""3D for the reference frames, and the shape of the person's hand."""

import logging

from handmill.annotation.crew import Crew
from handmill.annotation.evidence import Evidence
from handmill.annotation.lift import lift
from handmill.annotation.marks import Contradiction, MarkTerm
from handmill.annotation.rig import Pose, Rig
from handmill.annotation.shape import MOST_FRAMES, learn_shape

log = logging.getLogger(__name__)


def learn_rig(crew: Crew) -> Rig:
    evidence, model = crew.evidence, crew.evidence.project.model
    rows = evidence.references[:: -(-len(evidence.marks) // MOST_FRAMES)].tolist()
    poses = [pose for pose, _ in crew.map("Measuring the hand", _lift, Rig(model), rows)]
    return learn_shape(model, poses, [evidence.terms(row, evidence.crop(row)) for row in rows])


def lift_references(crew: Crew, rig: Rig) -> dict[int, Pose]:
    """Each reference's pose, by row. Marks that contradict the others are logged, and count for little."""
    rows, poses = list(crew.evidence.marks), {}
    for row, (pose, contradictions) in zip(
        rows, crew.map("Lifting references", _lift, rig, rows), strict=True
    ):
        poses[row] = pose
        if contradictions:
            log.warning("Frame %d: %s", crew.evidence.frames[row], contradictions[0].message)
    return poses


def _lift(evidence: Evidence, rig: Rig, row: int) -> tuple[Pose, list[Contradiction]]:
    crop = evidence.crop(row)
    marks = MarkTerm(evidence.marks[row], crop)
    pose = lift(rig, crop, marks, evidence.surface_terms(crop)).pose
    return pose, marks.contradictions(rig.posed(pose).joints)
