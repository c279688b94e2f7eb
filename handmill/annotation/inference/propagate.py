"""From the references to all frames: along the closest pairs, then along time."""

from itertools import pairwise

import numpy as np

from handmill.annotation.depth.crop import Crop
from handmill.annotation.depth.similarity import closest_pairs, neighbour_graph
from handmill.annotation.inference.checks import outlier_share
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.guess import guess, shifted, transfer
from handmill.annotation.inference.recover import FEW_OUTLIERS, recover
from handmill.annotation.inference.workers import Workers
from handmill.fitting.solver.descent import best_of, descend
from handmill.fitting.solver.residuals import position_term
from handmill.fitting.solver.rig import POSE_SIZE, Pose, Poses, Rig

Pairs = list[tuple[int, int]]

_MOTION_SIGMA_MM = 8.0
_SAME_POSE_MM = 6.0


def propagate(workers: Workers, rig: Rig, references: dict[int, Pose]) -> Poses:
    """Solve each frame from the solved one that it resembles most. Each reference heads a tree of them."""
    evidence = workers.evidence
    trees: dict[int, Pairs] = {row: [] for row in references}
    tree_of = dict(trees)
    for row, source in closest_pairs(neighbour_graph(evidence.descriptors), np.array(list(references))):
        tree_of[row] = tree_of[source]
        tree_of[row].append((row, source))
    poses = np.zeros((len(evidence), POSE_SIZE))
    for solved in workers.map(
        "Propagating", _grow, rig, [({row: references[row]}, trees[row]) for row in trees]
    ):
        poses[list(solved)] = list(solved.values())
    return poses


def _grow(evidence: Evidence, rig: Rig, tree: tuple[dict[int, Pose], Pairs]) -> dict[int, Pose]:
    poses, pairs = tree
    for row, source in pairs:
        crop = evidence.crop(row)
        poses[row] = transfer(rig, evidence.crop(source), poses[source], crop, evidence.terms(row, crop))
    return poses


def track(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    """Mend poses from their neighbours in time."""
    return workers.in_stretches("Tracking, and finding lost fingers", _mend, rig, poses, margin=1)


def _mend(evidence: Evidence, rig: Rig, stretch: tuple[int, Poses]) -> Poses:
    """Follow, and then try harder on the frames whose pose leaves some of the depth unexplained."""
    first, poses = stretch[0], _follow(evidence, rig, *stretch)
    for at, row in enumerate(range(first, first + len(poses))):
        crop = evidence.crop(row)
        terms = evidence.terms(row, crop)
        if _is_doubtful(rig, poses[at], crop):
            beside = [each for each in (at - 1, at + 1) if 0 <= each < len(poses)]
            transferred = [
                transfer(rig, evidence.crop(first + each), poses[each], crop, terms) for each in beside
            ]
            poses[at] = recover(rig, crop, terms, [poses[at], *transferred])
            if _is_doubtful(rig, poses[at], crop):
                guessed = guess(
                    rig, crop, evidence.sources(row), (), evidence.proposals.marks(evidence.frames[row])
                )
                poses[at] = best_of(rig, [poses[at], guessed], terms, 4).pose
    return poses


def _is_doubtful(rig: Rig, pose: Pose, crop: Crop) -> bool:
    return outlier_share(rig.posed(pose), crop) > FEW_OUTLIERS / crop.sensor.trust**2


def _follow(evidence: Evidence, rig: Rig, first: int, poses: Poses) -> Poses:
    """Forwards and backwards, let each frame take over its neighbour's pose if that explains it better."""
    poses, forwards = poses.copy(), list(pairwise(range(len(poses))))
    for before, at in [*forwards, *((b, a) for a, b in reversed(forwards))]:
        own, neighbour = rig.joints(poses[at]), rig.joints(poses[before])
        shift = np.median(own - neighbour, axis=0)
        if np.linalg.norm(own - neighbour - shift, axis=1).max() > _SAME_POSE_MM:
            row = first + at
            terms = [
                *evidence.terms(row, evidence.crop(row)),
                position_term(neighbour + shift, _MOTION_SIGMA_MM),
            ]
            candidates = (
                descend(rig, poses[at], terms, 2),
                descend(rig, shifted(poses[before], shift), terms, 8),
            )
            poses[at] = min(candidates, key=lambda solved: solved.cost).pose
    return poses
