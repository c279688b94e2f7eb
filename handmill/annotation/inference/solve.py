"""The stages that turn a few annotated frames into poses for all of them."""

import logging
from dataclasses import replace

import numpy as np

from handmill.annotation.inference.calibrate import offset_from, sunk_mm
from handmill.annotation.inference.checks import meets, outcome
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.guess import shifted
from handmill.annotation.inference.mistakes import check_description
from handmill.annotation.inference.propagate import propagate, track
from handmill.annotation.inference.references import lift_references
from handmill.annotation.inference.refine import refine
from handmill.annotation.inference.uncertainty import uncertainty_mm
from handmill.annotation.inference.workers import Workers
from handmill.annotation.outcome import Outcome
from handmill.annotation.progress import Progress, silent
from handmill.annotation.project import Solution
from handmill.annotation.terms.marks import MarkTerm
from handmill.fitting.solver.rig import WRIST, Pose, Poses, Rig
from handmill.threads import one_thread

log = logging.getLogger(__name__)


@one_thread()
def solve(evidence: Evidence, progress: Progress = silent) -> Solution:
    check_description(evidence)
    with Workers(evidence, progress) as workers:
        rig, references = lift_references(workers)
        poses = propagate(workers, rig, references)
        poses = refine(workers, rig, track(workers, rig, poses))
        if workers.evidence.sensor.trust < 1:
            poses = _without_offset(workers, rig, poses)
        assessed = workers.map("Checking", _assess, rig, list(enumerate(poses)))
    uncertainty, outcomes = zip(*assessed, strict=True)
    scores = np.array(uncertainty), np.array(outcomes, int)
    return Solution(rig.shape, evidence.frames, poses, *scores, evidence.basis, workers.evidence.sensor)


def _without_offset(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    offset_mm = offset_from(workers.map("Measuring the camera", _sunk_mm, rig, list(enumerate(poses))))
    if not offset_mm:
        return poses
    log.info("By the palm on the table, this camera reads skin about %.0f mm too far.", offset_mm)
    workers.know(replace(workers.evidence, sensor=replace(workers.evidence.sensor, offset_mm=offset_mm)))
    nearer = [shifted(pose, -offset_mm * pose[WRIST] / pose[WRIST][2]) for pose in poses]
    return refine(workers, rig, np.array(nearer))


def _sunk_mm(evidence: Evidence, rig: Rig, solved: tuple[int, Pose]) -> float:
    crop, posed = evidence.crop(solved[0]), rig.posed(solved[1])
    is_sound = outcome(posed, crop) != Outcome.UNEXPLAINED
    return sunk_mm(rig, posed, crop) if is_sound else 0


def _assess(evidence: Evidence, rig: Rig, solved: tuple[int, Pose]) -> tuple[float, Outcome]:
    row, pose = solved
    crop = evidence.crop(row)
    verdict = evidence.refused.get(row, outcome(posed := rig.posed(pose), crop))
    if row in evidence.marks and not meets(MarkTerm(evidence.marks[row], crop), posed, crop):
        verdict = Outcome.IMPOSSIBLE_MARKS
    return uncertainty_mm(rig, pose, crop, evidence.terms(row, crop)), verdict
