"""3D for the reference frames, and what they tell of the hand, the camera and the frames between them."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from handmill.annotation.depth.sensor import Sensor
from handmill.annotation.depth.similarity import closest_of
from handmill.annotation.inference import checks
from handmill.annotation.inference.calibrate import roughness_mm, trust_from
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.guess import SOURCES
from handmill.annotation.inference.interpolate import interpolate
from handmill.annotation.inference.lift import lift
from handmill.annotation.inference.workers import Workers
from handmill.annotation.outcome import Outcome
from handmill.annotation.terms.marks import MarkTerm
from handmill.errors import UsageError
from handmill.fitting.solver.descent import descend
from handmill.fitting.solver.rig import Pose, Rig
from handmill.fitting.solver.shape import MOST_FRAMES, learn_shape

_LEAST_HELD, _MOST_HELD = 0.03, 0.6  # of a reference's points: what its marks leave over is an object
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Lifted:
    pose: Pose
    outcome: Outcome
    roughness_mm: float
    held: np.ndarray
    complaint: str


def lift_references(workers: Workers) -> tuple[Rig, dict[int, Pose]]:
    """The hand, and the pose of each reference that can be explained. The workers learn the rest."""
    rig, lifted = _lift_all(workers)
    if (trust := trust_from([each.roughness_mm for each in lifted.values()])) < 1:
        workers.know(replace(workers.evidence, sensor=Sensor(trust)))
        rig, lifted = _lift_all(workers)
    evidence = workers.evidence
    for row in evidence.marks:
        if lifted[row].outcome != Outcome.LABELLED:
            log.warning("Frame %d is left out. %s", evidence.frames[row], lifted[row].complaint)
    sound = {row: each for row, each in lifted.items() if each.outcome == Outcome.LABELLED}
    if not sound:
        row = next(iter(lifted))
        raise UsageError(
            f"no marked frame can be explained: check the side, the unit and the intrinsics. "
            f"Frame {evidence.frames[row]}: {lifted[row].complaint}"
        )
    poses = {row: each.pose for row, each in sound.items()}
    workers.know(
        replace(
            evidence,
            refused={row: lifted[row].outcome for row in evidence.marks if row not in sound},
            held={row: each.held for row, each in sound.items() if len(each.held)},
            lifted=poses,
            alike=closest_of(evidence.descriptors, np.array(list(poses)), SOURCES),
            expected=interpolate(evidence.frames / evidence.project.info.fps, poses),
        )
    )
    return rig, poses


def _lift_all(workers: Workers) -> tuple[Rig, dict[int, _Lifted]]:
    evidence, rows = workers.evidence, workers.evidence.references.tolist()
    poses = workers.map("Measuring the hand", _lift, Rig(evidence.project.model), rows)
    some = slice(None, None, -(-len(rows) // MOST_FRAMES))
    terms = [evidence.terms(row, evidence.crop(row)) for row in rows[some]]
    rig = learn_shape(evidence.project.model, poses[some], terms)
    refitted = workers.map("Lifting references", _refit, rig, list(zip(rows, poses, strict=True)))
    return rig, dict(zip(rows, refitted, strict=True))


def _lift(evidence: Evidence, rig: Rig, row: int) -> Pose:
    crop = evidence.crop(row)
    return lift(rig, crop, MarkTerm(evidence.marks_of(row), crop), evidence.surface_terms(crop)).pose


def _refit(evidence: Evidence, rig: Rig, start: tuple[int, Pose]) -> _Lifted:
    row, crop = start[0], evidence.crop(start[0])
    pose = descend(rig, start[1], evidence.terms(row, crop), 15).pose
    posed, marks = rig.posed(pose), MarkTerm(evidence.marks_of(row), crop)
    held = checks.left_over(posed, crop)
    held = held if _LEAST_HELD < len(held) / crop.cloud.shape[1] < _MOST_HELD else crop.held
    outcome = checks.outcome(posed, replace(crop, held=held))
    complaint = outcome.message
    if not checks.meets(marks, posed, crop):
        outcome = Outcome.IMPOSSIBLE_MARKS
        complaint = next((each.message for each in marks.contradictions(posed.joints)), outcome.message)
    return _Lifted(pose, outcome, roughness_mm(posed, crop), held, complaint)
