"""From the references to all frames: along the closest pairs, then along time."""

import numpy as np
from jaxtyping import Float

from handmill.annotation.appearance import flowed, patch_term
from handmill.annotation.crop import Crop
from handmill.annotation.descent import Solved, Term, descend, pull_joints
from handmill.annotation.evidence import Evidence
from handmill.annotation.prepare import Progress
from handmill.annotation.rig import WRIST, Pose, Rig
from handmill.annotation.similarity import closest_pairs, neighbour_graph

Poses = Float[np.ndarray, "rows 36"]

_FLOW_SIGMA_MM = 2.0
PATCH_SLACK = 3.0  # beside the surface, patches are the weaker witness
_MOTION_SIGMA_MM = 4.0
_SAME_POSE_MM = 6.0


def propagate(evidence: Evidence, rig: Rig, references: dict[int, Pose], progress: Progress) -> Poses:
    """Solve each frame from the solved one that it resembles most."""
    poses = np.zeros((len(evidence), 36))
    poses[list(references)] = list(references.values())
    pairs = closest_pairs(neighbour_graph(evidence.descriptors), evidence.references)
    for done, (row, source) in enumerate(pairs):
        progress("Propagating", done, len(pairs))
        crop = evidence.crop(row)
        poses[row] = transfer(rig, evidence.crop(source), poses[source], crop, evidence.surface_terms(crop)).pose
    return poses


def transfer(rig: Rig, source: Crop, pose: Pose, target: Crop, surface: list[Term]) -> Solved:
    """Align by dense flow, then optimise for patch similarity and the surface."""
    joints = rig.posed(pose).joints
    aligned = flowed(source, joints, target)
    start = pose.copy()
    start[WRIST] += (aligned - joints).mean(axis=0)
    start = descend(rig, start, [pull_joints(aligned, _FLOW_SIGMA_MM)], 2).pose
    patches = patch_term(source, joints, target, aligned, PATCH_SLACK if surface else 1)
    return descend(rig, start, [patches, *surface], 8)


def track(evidence: Evidence, rig: Rig, poses: Poses, progress: Progress) -> Poses:
    """Forwards and backwards, let each frame take over its neighbour's pose if that explains it better."""
    poses, count = poses.copy(), len(poses)
    pairs = [(row, row - 1) for row in range(1, count)] + [(row - 1, row) for row in range(count - 1, 0, -1)]
    for done, (row, before) in enumerate(pairs):
        progress("Tracking", done, len(pairs))
        own, neighbour = rig.posed(poses[row]).joints, rig.posed(poses[before]).joints
        shift = np.median(own - neighbour, axis=0)
        if np.linalg.norm(own - neighbour - shift, axis=1).max() < _SAME_POSE_MM:
            continue
        terms = [*evidence.terms(row, evidence.crop(row)), pull_joints(neighbour + shift, _MOTION_SIGMA_MM * 2)]
        start = poses[before].copy()
        start[WRIST] += shift
        rivals = descend(rig, poses[row], terms, 2), descend(rig, start, terms, 8)
        poses[row] = min(rivals, key=lambda solved: solved.cost).pose
    return poses
