"""From the references to all frames: along the closest pairs, then along time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from handmill.annotation.depth.crop import Crop
from handmill.annotation.depth.similarity import closest_pairs, neighbour_graph
from handmill.annotation.descent import Term, descend, pull_joints
from handmill.annotation.inference.evidence import Evidence
from handmill.annotation.inference.recover import FEW_OUTLIERS, recover
from handmill.annotation.inference.uncertainty import outlier_share
from handmill.annotation.inference.workers import Workers
from handmill.annotation.rig import POSE_SIZE, WRIST, Pose, Rig
from handmill.annotation.terms.appearance import flowed, patch_term

Poses = Float[np.ndarray, "rows 36"]
Pairs = list[tuple[int, int]]

PATCH_SLACK = 3.0  # beside the surface, patches are the weaker evidence
_FLOW_SIGMA_MM = 2.0
_MOTION_SIGMA_MM = 8.0
_SAME_POSE_MM = 6.0
_STRETCH_ROWS = 100


class _Stretch(NamedTuple):
    """Consecutive rows from `first` on. It overlaps each neighbour by a row, which only that one keeps."""

    first: int
    poses: Poses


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
    joints = rig.posed(pose).joints
    aligned = flowed(source, joints, target)
    start = descend(
        rig, _shifted(pose, (aligned - joints).mean(axis=0)), [pull_joints(aligned, _FLOW_SIGMA_MM)], 2
    )
    patches = patch_term(source, joints, target, aligned, PATCH_SLACK if surface else 1)
    return descend(rig, start.pose, [patches, *surface], 8).pose


def track(workers: Workers, rig: Rig, poses: Poses) -> Poses:
    """Mend poses from their neighbours in time, a stretch at a time. The second round cuts elsewhere."""
    for stage, work, first_cut in (
        ("Tracking, and finding lost fingers", _follow_and_rescue, _STRETCH_ROWS),
        ("Tracking again", _follow, _STRETCH_ROWS * 3 // 2),
    ):
        cuts = list(pairwise([0, *range(first_cut, len(poses), _STRETCH_ROWS), len(poses)]))
        stretches = [_Stretch(first := max(start - 1, 0), poses[first : stop + 1]) for start, stop in cuts]
        mended = zip(cuts, workers.map(stage, work, rig, stretches), strict=True)
        poses = np.concatenate([own[start - first : stop - first] for (start, stop), (first, own) in mended])
    return poses


def _follow(evidence: Evidence, rig: Rig, stretch: _Stretch) -> _Stretch:
    """Forwards and backwards, let each frame take over its neighbour's pose if that explains it better."""
    poses, forwards = stretch.poses.copy(), list(pairwise(range(len(stretch.poses))))
    for before, at in [*forwards, *((b, a) for a, b in reversed(forwards))]:
        own, neighbour = rig.posed(poses[at]).joints, rig.posed(poses[before]).joints
        shift = np.median(own - neighbour, axis=0)
        if np.linalg.norm(own - neighbour - shift, axis=1).max() > _SAME_POSE_MM:
            row = stretch.first + at
            terms = [
                *evidence.terms(row, evidence.crop(row)),
                pull_joints(neighbour + shift, _MOTION_SIGMA_MM),
            ]
            candidates = (
                descend(rig, poses[at], terms, 2),
                descend(rig, _shifted(poses[before], shift), terms, 8),
            )
            poses[at] = min(candidates, key=lambda solved: solved.cost).pose
    return stretch._replace(poses=poses)


def _follow_and_rescue(evidence: Evidence, rig: Rig, stretch: _Stretch) -> _Stretch:
    """Then try harder on the frames whose pose leaves some of the depth unexplained."""
    first, poses = _follow(evidence, rig, stretch)
    for at in range(len(poses)):
        crop = evidence.crop(first + at)
        if outlier_share(rig.posed(poses[at]), crop) > FEW_OUTLIERS:
            terms = evidence.terms(first + at, crop)
            beside = [each for each in (at - 1, at + 1) if 0 <= each < len(poses)]
            carried = [
                transfer(rig, evidence.crop(first + each), poses[each], crop, terms) for each in beside
            ]
            poses[at] = recover(rig, crop, terms, [poses[at], *carried])
    return _Stretch(first, poses)


def _shifted(pose: Pose, shift_mm: np.ndarray) -> Pose:
    moved = pose.copy()
    moved[WRIST] += shift_mm
    return moved
