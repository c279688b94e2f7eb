"""3D for the reference frames, and the shape of the person's hand."""

import logging

from handmill.annotation.descent import Term
from handmill.annotation.evidence import Evidence
from handmill.annotation.lift import lift
from handmill.annotation.marks import MarkTerm
from handmill.annotation.progress import Progress, reported
from handmill.annotation.rig import Pose, Rig
from handmill.annotation.shape import MOST_FRAMES, learn_shape
from handmill.hand.model import HandModel

log = logging.getLogger(__name__)


def learn_rig(evidence: Evidence, model: HandModel, progress: Progress) -> Rig:
    rows = evidence.references[:: -(-len(evidence.marks) // MOST_FRAMES)].tolist()
    mean, poses = Rig(model), []
    terms: list[list[Term]] = []
    for row in reported(rows, "Measuring the hand", progress):
        crop = evidence.crop(row)
        marks, surface = MarkTerm(evidence.marks[row], crop), evidence.surface_terms(crop)
        poses.append(lift(mean, crop, marks, surface).pose)
        terms.append([marks, *surface])
    return learn_shape(model, poses, terms)


def lift_references(evidence: Evidence, rig: Rig, progress: Progress) -> dict[int, Pose]:
    """Each reference's pose, by row. Marks that contradict the others are logged, and count for little."""
    poses: dict[int, Pose] = {}
    for row in reported(list(evidence.marks), "Lifting references", progress):
        crop = evidence.crop(row)
        marks = MarkTerm(evidence.marks[row], crop)
        poses[row] = lift(rig, crop, marks, evidence.surface_terms(crop)).pose
        for contradiction in marks.contradictions(rig.posed(poses[row]).joints)[:1]:
            log.warning("Frame %d: %s", evidence.frames[row], contradiction.message)
    return poses
