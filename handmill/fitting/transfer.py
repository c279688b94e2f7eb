"""The same hands in another hand model, by a fit to their 3D joints."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.detection.description import UNCALIBRATED
from handmill.fitting.fast import FastSolver
from handmill.fitting.framing import mirrored
from handmill.fitting.hands import Hands, cleaned, read_hands
from handmill.fitting.result import Fit, blank_invalid, described, unfilled
from handmill.hand.model import HandModel
from handmill.hand.skeleton import PARENTS
from handmill.hand.skinning import pose_joints

GIVEN = ("joints_3d", "global_orient", "betas", "is_left", "K")
# Two models put their joints a few millimetres apart. A shape that matched them closer would be no hand's.
_SHAPE_CONFIDENCE = 1 / 3**2
_IS_ON_PALM = np.array(PARENTS) <= 0


def transfer_shapes(
    old: HandModel, new: HandModel, betas: Float[np.ndarray, "hands 10"]
) -> tuple[Float[np.ndarray, "hands 10"], Float[np.ndarray, "hands 21 3"]]:
    """The shapes with the nearest skeletons, and how far each joint of the flat hand moves.

    Equal shapes stay equal, so a track or a person keeps one.
    """
    shapes, shape_of = np.unique(betas.astype(np.float32), axis=0, return_inverse=True)
    zeros = np.zeros((len(shapes), 45), np.float32)
    flat = pose_joints(old, zeros[:, :3], zeros, shapes, zeros[:, :3])
    hands = read_hands(None, flat, False, None, None, confidence=np.full(21, _SHAPE_CONFIDENCE))
    fitted = _fit(new, hands, np.full(shapes.shape, np.nan))
    return fitted.betas[shape_of.ravel()], (fitted.joints_3d - flat)[shape_of.ravel()]


def transfer(old: HandModel, new: HandModel, labels: Mapping[str, np.ndarray]) -> Fit:
    """`labels` has the columns of `GIVEN`. A hand whose joints are NaN is not valid."""
    result = unfilled(labels["is_left"].copy())
    if len(rows := np.flatnonzero(np.isfinite(labels["joints_3d"]).all(axis=(1, 2)))):
        joints, global_orient, betas, is_left, K = (labels[name][rows] for name in GIVEN)
        betas, moves = transfer_shapes(old, new, betas)
        # No pose could close a gap on the rigid palm, and trying to would tilt it from frame to frame.
        moves = (moves * _IS_ON_PALM[:, None]) @ Rotation.from_rotvec(global_orient).as_matrix().mT
        fitted = _fit(new, read_hands(None, joints + mirrored(moves, is_left), is_left, K, None), betas)
        for name, column in result.columns().items():
            column[rows] = getattr(fitted, name)
    blank_invalid(result)
    return result


@np.errstate(all="ignore")  # a hand that overflows ends up invalid
def _fit(model: HandModel, given: Hands, betas: Float[np.ndarray, "hands 10"]) -> Fit:
    hands, alone = cleaned(given), np.full(len(given), np.nan)
    return described(model, hands, *FastSolver(model, UNCALIBRATED, "cpu").fit(hands, betas, alone))
