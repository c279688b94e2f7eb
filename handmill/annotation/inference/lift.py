"""The pose of one frame from its marks."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from handmill.annotation.depth.crop import Crop
from handmill.annotation.depth.points import unproject
from handmill.annotation.inference.recover import recover
from handmill.annotation.terms.marks import TYPICAL_DEPTH_MM, MarkTerm
from handmill.fitting.solver.descent import Solved, best_of, descend
from handmill.fitting.solver.residuals import Term
from handmill.fitting.solver.rig import ANGLES, POSE_SIZE, ROTATION, WRIST, Pose, Rig
from handmill.hand.rotations import align_rigidly

FEWEST_PLACED = 6
_STARTS = 4


def lift(
    rig: Rig, crop: Crop, marks: MarkTerm, others: Sequence[Term], guesses: Sequence[Pose] = ()
) -> Solved:
    """Meet the marks first, whose pull reaches far, and then the `others` as well."""
    starts = [
        *guesses,
        *(_starts_from_marks(rig, crop, marks) if marks.is_placed.sum() >= FEWEST_PLACED else []),
    ]
    starts = starts or [recover(rig, crop, [marks, *others], [])]
    reached = [descend(rig, start, [marks], 10).pose for start in starts]
    rough = best_of(rig, [*guesses, *reached], [marks, *others], 6)
    return descend(rig, rough.pose, [marks, *others], 15)


def _starts_from_marks(rig: Rig, crop: Crop, marks: MarkTerm) -> list[Pose]:
    """The prior's typical poses that best match the marks, once these are put just behind the surface."""
    z = crop.surface_at(marks.pixels) + TYPICAL_DEPTH_MM
    is_sure = np.isfinite(z) & ~marks.is_hidden
    targets = unproject(
        marks.pixels, np.where(np.isfinite(z), z, crop.centre[2]) + 15 * marks.is_hidden, crop.K
    )
    weights = marks.is_placed * np.where(is_sure, 1, 0.3)
    poses = np.zeros((len(rig.prior.means), POSE_SIZE))
    poses[:, ANGLES] = rig.prior.means
    joints = np.stack([rig.joints(pose) for pose in poses])
    turns, poses[:, WRIST] = align_rigidly(joints, targets, weights)
    poses[:, ROTATION] = Rotation.from_matrix(turns).as_rotvec()
    misses = np.linalg.norm(joints @ turns.mT + poses[:, None, WRIST] - targets, axis=-1) @ weights
    return list(poses[np.argsort(misses)[:_STARTS]])
