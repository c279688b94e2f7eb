"""3D for the reference frames, and what they tell of the hand, the camera and the frames between them."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from handmill.annotation.depth.sensor import Sensor
from handmill.annotation.depth.similarity import closest_of
from handmill.annotation.inference import checks
from handmill.annotation.inference.calibrate import trust_from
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

_RARE_SHARE = 0.1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Judged:
    outcome: Outcome
    held: np.ndarray
    complaint: str


def lift_references(workers: Workers) -> tuple[Rig, dict[int, Pose]]:
    """The hand, and the pose of each reference that can be explained. The workers learn the rest."""
    rig, poses, judged = _lift_and_judge(workers, workers.evidence.references.tolist())
    evidence = workers.evidence
    sound = {row: pose for row, pose in poses.items() if judged[row].outcome == Outcome.LABELLED}
    if not sound:
        row = next(iter(judged))
        raise UsageError(
            "no marked frame can be explained: check the marks, the unit and the intrinsics. "
            f"Frame {evidence.frames[row]}: {judged[row].complaint}"
        )
    refused = {row: judged[row].outcome for row in evidence.marks if row not in sound}
    for row in refused:
        log.warning("Frame %d is left out. %s", evidence.frames[row], judged[row].complaint)
    workers.know(
        replace(
            evidence,
            refused=refused,
            held={row: judged[row].held for row in sound if len(judged[row].held)},
            lifted=sound,
            alike=closest_of(evidence.descriptors, np.array(list(sound)), SOURCES),
            expected=interpolate(evidence.frames / evidence.project.info.fps, sound),
        )
    )
    return rig, sound


def _lift_and_judge(workers: Workers, rows: list[int]) -> tuple[Rig, dict[int, Pose], dict[int, _Judged]]:
    """The first lift shows how much the camera blurs, and what the hand holds. A second allows for both."""
    rig, poses = _lift_all(workers, rows)
    roughnesses_mm, held = zip(
        *workers.map("Measuring the camera", _measure, rig, list(poses.items())), strict=True
    )
    sensor = Sensor(trust_from(roughnesses_mm), roughness_mm=float(np.quantile(roughnesses_mm, 0.25)))
    objects = {row: points for row, points in zip(rows, held, strict=True) if len(points)}
    workers.know(replace(workers.evidence, sensor=sensor, held=objects))
    if sensor.trust < 1 or len(objects) > _RARE_SHARE * len(rows):
        rig, poses = _lift_all(workers, rows)
    judged = workers.map("Checking references", _judge, rig, list(poses.items()))
    return rig, poses, dict(zip(rows, judged, strict=True))


def _lift_all(workers: Workers, rows: list[int]) -> tuple[Rig, dict[int, Pose]]:
    evidence = workers.evidence
    poses = workers.map("Measuring the hand", _lift, Rig(evidence.project.model), rows)
    some = slice(None, None, -(-len(rows) // MOST_FRAMES))
    terms = [evidence.terms(row, evidence.crop(row)) for row in rows[some]]
    rig = learn_shape(evidence.project.model, poses[some], terms)
    refitted = workers.map("Lifting references", _refit, rig, list(zip(rows, poses, strict=True)))
    return rig, dict(zip(rows, refitted, strict=True))


def _lift(evidence: Evidence, rig: Rig, row: int) -> Pose:
    crop = evidence.crop(row)
    return lift(rig, crop, MarkTerm(evidence.marks_of(row), crop), evidence.surface_terms(crop)).pose


def _refit(evidence: Evidence, rig: Rig, start: tuple[int, Pose]) -> Pose:
    row, pose = start
    return descend(rig, pose, evidence.terms(row, evidence.crop(row)), 15).pose


def _measure(evidence: Evidence, rig: Rig, lifted: tuple[int, Pose]) -> tuple[float, np.ndarray]:
    crop, posed = evidence.crop(lifted[0]), rig.posed(lifted[1])
    return checks.roughness_mm(posed, crop), checks.held_points(posed, crop)


def _judge(evidence: Evidence, rig: Rig, lifted: tuple[int, Pose]) -> _Judged:
    crop, posed = evidence.crop(lifted[0]), rig.posed(lifted[1])
    marks, held = MarkTerm(evidence.marks_of(lifted[0]), crop), checks.held_points(posed, crop)
    if checks.meets(marks, posed, crop):
        outcome = checks.outcome(posed, replace(crop, held=held))
        return _Judged(outcome, held, outcome.message)
    complaints = (each.message for each in marks.contradictions(posed.joints))
    return _Judged(Outcome.IMPOSSIBLE_MARKS, held, next(complaints, Outcome.IMPOSSIBLE_MARKS.message))
