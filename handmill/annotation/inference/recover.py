"""Finding a pose from the depth when the guesses are poor, or there are none."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from handmill.annotation.depth.crop import MM_PER_PX, Crop, mirror
from handmill.annotation.inference.checks import outlier_share
from handmill.annotation.terms.surface import gaps_mm
from handmill.fitting.solver.descent import best_of, descend
from handmill.fitting.solver.residuals import Term, position_term
from handmill.fitting.solver.rig import JOINTS, Pose, Rig
from handmill.hand.skeleton import TIPS

FEW_OUTLIERS, _MANY_OUTLIERS = 0.015, 0.06
_LARGEST_HAND_MM2 = 40_000  # with its forearm; anything larger is not worth a search
_REACHES = 3


def recover(rig: Rig, crop: Crop, terms: Sequence[Term], guesses: Sequence[Pose]) -> Pose:
    """The best of the guesses and, if they leave much unexplained, of a search."""
    candidates = [descend(rig, guess, terms, 4).pose for guess in guesses]
    if candidates and crop.is_hand.sum() * MM_PER_PX**2 > _LARGEST_HAND_MM2:
        return candidates[0]
    if all(outlier_share(rig.posed(pose), crop) > _MANY_OUTLIERS for pose in candidates):
        candidates.append(_search(rig, crop, terms))
    return find_fingers(rig, best_of(rig, candidates, terms, 0).pose, crop, terms)


def find_fingers(rig: Rig, pose: Pose, crop: Crop, terms: Sequence[Term]) -> Pose:
    """Send each fingertip in turn to the measured point that is furthest from the skin, and keep the best."""
    before = np.inf
    for _ in range(_REACHES):
        posed = rig.posed(pose)
        if not FEW_OUTLIERS < (left_over := outlier_share(posed, crop)) < 0.9 * before:
            break
        gaps, before = gaps_mm(posed, crop)[: crop.cloud.shape[1]], left_over
        reached = [_reach(rig, pose, tip, crop.cloud[:, gaps.argmax()]) for tip in TIPS]
        pose = best_of(rig, [pose, *reached], terms, 6).pose
    return pose


def _reach(rig: Rig, pose: Pose, tip: int, point: np.ndarray) -> Pose:
    targets, sigma_mm = rig.joints(pose), np.full((JOINTS, 1), 2.0)
    targets[tip], sigma_mm[tip - 2 : tip] = point, np.inf
    return descend(rig, pose, [position_term(targets, sigma_mm, knee=20)], 5).pose


def _search(rig: Rig, crop: Crop, terms: Sequence[Term]) -> Pose:
    """Try a few poses, with the palm or the back showing, pointing each way."""
    centre = crop.centre * mirror(crop.is_left) + [0, 0, 10]
    flexion = rig.prior.means[:, 6:].reshape(-1, 4, 6)[..., [0, 3]].sum(axis=(1, 2))
    turns = Rotation.from_euler(
        "xz", [(side, roll) for side in (-90, 90) for roll in range(0, 360, 45)], True
    )
    starts = []
    for angles in rig.prior.means[np.argsort(flexion)[[0, len(flexion) // 3, -len(flexion) // 6]]]:
        middle = rig.joints(np.r_[np.zeros(6), angles]).mean(axis=0)
        starts += [np.r_[turn.as_rotvec(), centre - turn.apply(middle), angles] for turn in turns]
    tried = sorted((descend(rig, start, terms, 5) for start in starts), key=lambda solved: solved.cost)
    return best_of(rig, [solved.pose for solved in tried[:8]], terms, 25).pose
