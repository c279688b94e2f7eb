"""From the references to all frames: along the closest pairs, then along time."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from handmill.annotation.appearance import flowed, patch_term
from handmill.annotation.crop import Crop
from handmill.annotation.descent import RESIDUAL, Solved, Term, best_of, descend, pull_joints
from handmill.annotation.doubt import strays
from handmill.annotation.evidence import Evidence
from handmill.annotation.progress import Progress, reported
from handmill.annotation.rig import JOINTS, POSE_SIZE, WRIST, Pose, Rig
from handmill.annotation.similarity import closest_pairs, neighbour_graph
from handmill.annotation.surface import surface_term
from handmill.hand.skeleton import TIPS

Poses = Float[np.ndarray, "rows 36"]

PATCH_SLACK = 3.0  # beside the surface, patches are the weaker witness
FEW_STRAYS = 0.015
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
            terms, beside = evidence.terms(row, crop), {max(row - 1, 0), min(row + 1, len(poses) - 1)} - {row}
            carried = [
                transfer(rig, evidence.crop(each), poses[each], crop, terms) for each in sorted(beside)
            ]
            poses[row] = reach_out(rig, best_of(rig, [poses[row], *carried], terms, 2).pose, crop, terms).pose
    return poses


def reach_out(rig: Rig, pose: Pose, crop: Crop, terms: Sequence[Term]) -> Solved:
    """Send each fingertip in turn to the measured point that is furthest from the skin, and keep the best."""
    posed = rig.posed(pose)
    gaps = surface_term(crop)(posed)[: crop.cloud.shape[1], RESIDUAL]
    starts = [pose]
    for tip in TIPS:
        targets, sigma_mm = posed.joints.copy(), np.full((JOINTS, 1), 2.0)
        targets[tip], sigma_mm[tip - 2 : tip] = crop.cloud[:, gaps.argmax()], np.inf
        starts.append(descend(rig, pose, [pull_joints(targets, sigma_mm, knee=20)], 5).pose)
    return best_of(rig, starts, terms, 6)


def _shifted(pose: Pose, shift_mm: np.ndarray) -> Pose:
    moved = pose.copy()
    moved[WRIST] += shift_mm
    return moved
