"""From the references to all frames: along the closest pairs, then along time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from handmill.annotation.depth.crop import Crop
from handmill.annotation.depth.similarity import closest_pairs, neighbour_graph
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.recover import FEW_OUTLIERS, recover
from handmill.annotation.inference.uncertainty import outlier_share
from handmill.annotation.inference.workers import Workers
from handmill.annotation.terms.appearance import flowed, patch_term
from handmill.fitting.solver.descent import descend
from handmill.fitting.solver.residuals import Term, position_term
from handmill.fitting.solver.rig import POSE_SIZE, WRIST, Pose, Poses, Rig

Pairs = list[tuple[int, int]]

_PATCH_SLACK = 3.0  # beside the surface, patches are the weaker evidence
_FLOW_SIGMA_MM = 2.0
_MOTION_SIGMA_MM = 8.0
_SAME_POSE_MM = 6.0


def propagate(workers: Workers, rig: Rig, references: dict[int, Pose]) -> Poses:
    """Solve each frame from the solved one that it resembles most. Each reference heads a tree of them."""
    evidence = workers.evidence
    trees: dict[int, Pairs] = {row: [] for row in references}
    tree_of = dict(trees)
    for row, source in closest_pairs(neighbour_graph(evidence.descriptors), evidence.references):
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
        poses[row] = transfer(rig, evidence.crop(source), poses[source], crop, evidence.surface_terms(crop))
    return poses


def transfer(rig: Rig, source: Crop, pose: Pose, target: Crop, surface: Sequence[Term]) -> Pose:
    """Align by dense flow, then optimise for patch similarity and the surface."""
    joints = rig.joints(pose)
    aligned = flowed(source, joints, target)
    start = descend(
        rig, _shifted(pose, (aligned - joints).mean(axis=0)), [position_term(aligned, _FLOW_SIGMA_MM)], 2
    )
    patches = patch_term(source, joints, target, aligned, _PATCH_SLACK if surface else 1)
    return descend(rig, start.pose, [patches, *surface], 8).pose


def track(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    """Mend poses from their neighbours in time."""
    return workers.in_stretches("Tracking, and finding lost fingers", _mend, rig, poses, margin=1)


def _mend(evidence: Evidence, rig: Rig, stretch: tuple[int, Poses]) -> Poses:
    """Follow, and then try harder on the frames whose pose leaves some of the depth unexplained."""
    first, poses = stretch[0], _follow(evidence, rig, *stretch)
    for at in range(len(poses)):
        crop = evidence.crop(first + at)
        if outlier_share(rig.posed(poses[at]), crop) > FEW_OUTLIERS:
            terms = evidence.terms(first + at, crop)
            beside = [each for each in (at - 1, at + 1) if 0 <= each < len(poses)]
            transferred = [
                transfer(rig, evidence.crop(first + each), poses[each], crop, terms) for each in beside
            ]
            poses[at] = recover(rig, crop, terms, [poses[at], *transferred])
    return poses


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
                descend(rig, _shifted(poses[before], shift), terms, 8),
            )
            poses[at] = min(candidates, key=lambda solved: solved.cost).pose
    return poses


def _shifted(pose: Pose, shift_mm: np.ndarray) -> Pose:
    moved = pose.copy()
    moved[WRIST] += shift_mm
    return moved
