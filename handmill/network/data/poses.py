"""Random hands as the hand model and the pose corpus know them."""

from functools import cache

import numpy as np
from jaxtyping import Float

from handmill.hand.hinges import angles_from_pose, finger_axes, pose_from_angles
from handmill.hand.model import HandModel
from handmill.hand.prior import CORPUS, pose_corpus

_GRASP_SHARE, _FARTHEST_BLEND, _SHAPE_DEVIATION = 0.3, 0.4, 0.5


def random_parameters(
    model: HandModel, count: int, random: np.random.Generator
) -> tuple[Float[np.ndarray, "count 45"], Float[np.ndarray, "count 10"]]:
    """Poses and grasps of the corpus, each moved a little towards another, and random shapes."""
    free = angles_from_pose(
        axes := finger_axes(model), random.choice(pose_corpus(model), 2 * count).astype(float)
    )
    held = random.choice(_grasps(), 2 * count)
    first, second = np.split(np.where(random.random((2 * count, 1)) < _GRASP_SHARE, held, free), 2)
    hand_pose = pose_from_angles(
        axes, first + (second - first) * random.uniform(0, _FARTHEST_BLEND, (count, 1))
    )
    return hand_pose.astype(np.float32), _SHAPE_DEVIATION * random.standard_normal((count, 10), np.float32)


@cache
def _grasps() -> Float[np.ndarray, "grasps 30"]:
    with np.load(CORPUS) as corpus:
        return np.asarray(corpus["grasps"])
