"""From the references to all frames: along the closest pairs, then along time."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from handmill.annotation.appearance import flowed, patch_term
from handmill.annotation.crop import Crop
from handmill.annotation.descent import Term, descend, pull_joints
from handmill.annotation.doubt import strays
from handmill.annotation.evidence import Evidence
from handmill.annotation.progress import Progress, reported
from handmill.annotation.recover import FEW_STRAYS, recover
from handmill.annotation.rig import POSE_SIZE, WRIST, Pose, Rig
from handmill.annotation.similarity import closest_pairs, neighbour_graph

Poses = Float[np.ndarray, "rows 36"]

PATCH_SLACK = 3.0  # beside the surface, patches are the weaker witness
_FLOW_SIGMA_MM = 2.0
_MOTION_SIGMA_MM = 8.0
_SAME_POSE_MM = 6.0


def propagate(evidence: Evidence, rig: Rig, references: dict[int, Pose], progress: Progress) -> Poses:
    """Solve each frame from the solved one that it resembles most."""
    poses = np.zeros((len(evidence), POSE_SIZE))
    poses[list(references)] = list(references.values())
    pairs = closest_pairs(neighbour_graph(evidence.descriptors), evidence.references)
    for row, source in reported(pairs, "Propagating", progress):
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


def track(evidence: Evidence, rig: Rig, poses: Poses, progress: Progress) -> Poses:
    """Forwards and backwards, let each frame take over its neighbour's pose if that explains it better."""
    poses, forwards = poses.copy(), [(row, row - 1) for row in range(1, len(poses))]
    for row, before in reported([*forwards, *((b, a) for a, b in forwards[::-1])], "Tracking", progress):
        own, neighbour = rig.posed(poses[row]).joints, rig.posed(poses[before]).joints
        shift = np.median(own - neighbour, axis=0)
        if np.linalg.norm(own - neighbour - shift, axis=1).max() > _SAME_POSE_MM:
            terms = [
                *evidence.terms(row, evidence.crop(row)),
                pull_joints(neighbour + shift, _MOTION_SIGMA_MM),
            ]
            rivals = (
                descend(rig, poses[row], terms, 2),
                descend(rig, _shifted(poses[before], shift), terms, 8),
            )
            poses[row] = min(rivals, key=lambda solved: solved.cost).pose
    return poses


def rescue(evidence: Evidence, rig: Rig, poses: Poses, progress: Progress) -> Poses:
    """Try harder on the frames whose pose leaves some of the depth unexplained."""
    poses = poses.copy()
    for row in reported(range(len(poses)), "Finding lost fingers", progress):
        crop = evidence.crop(row)
        if strays(rig.posed(poses[row]), crop) > FEW_STRAYS:
            terms = evidence.terms(row, crop)
            beside = [each for each in (row - 1, row + 1) if 0 <= each < len(poses)]
            carried = [transfer(rig, evidence.crop(each), poses[each], crop, terms) for each in beside]
            poses[row] = recover(rig, crop, terms, [poses[row], *carried])
    return poses


def _shifted(pose: Pose, shift_mm: np.ndarray) -> Pose:
    moved = pose.copy()
    moved[WRIST] += shift_mm
    return moved
