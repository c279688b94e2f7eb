"""The few numbers of each fitted hand from which a whole shot's people are told apart."""

import numpy as np
from jaxtyping import Float, Shaped

# `frame` counts the shot's frames, `row` is the hand's place in its file, and `body` is -1 if none is known.
# `known_side` is that of a hand that a person has corrected, which no other evidence overrules, or else -1.
# The `elbow` is a guess, which tells people apart better than their hands do.
OBSERVATION = np.dtype(
    [
        *((name, np.int32) for name in ("row", "frame", "track", "body")),
        *((name, np.float32) for name in ("left_probability", "confidence", "size_px", "length_m")),
        *((name, np.float32, 3) for name in ("centre", "wrist", "elbow")),
        ("wrist_px", np.float32, 2),
        ("betas", np.float16, 10),
        ("known_side", np.int8),
    ]
)
Observations = Shaped[np.ndarray, " hands"]
LEFT, RIGHT = 0, 1
_FOREARM_M = 0.27
_MIDDLE_FINGER = [0, 9, 10, 11, 12]


def observed(
    joints_3d: Float[np.ndarray, "hands 21 3"],
    joints_2d: Float[np.ndarray, "hands 21 2"],
    **fields: np.ndarray,
) -> Observations:
    """`fields` are those that do not follow from the joints."""
    hands, backwards = np.zeros(len(joints_3d), OBSERVATION), joints_3d[:, 0] - joints_3d[:, 9]
    fields |= {
        "centre": joints_3d.mean(axis=1),
        "wrist": joints_3d[:, 0],
        "elbow": joints_3d[:, 0] + _FOREARM_M * backwards / np.linalg.norm(backwards, axis=1, keepdims=True),
        "wrist_px": joints_2d[:, 0],
        "size_px": np.ptp(joints_2d, axis=1).max(axis=1),
        "length_m": hand_length_m(joints_3d),
    }
    hands["body"] = hands["known_side"] = -1
    for name, values in fields.items():
        hands[name] = values
    return hands


def hand_length_m(joints: Float[np.ndarray, "*hands 21 3"]) -> Float[np.ndarray, "*hands"]:
    """From the wrist to the tip of the middle finger, along the bones."""
    return np.asarray(np.linalg.norm(np.diff(joints[..., _MIDDLE_FINGER, :], axis=-2), axis=-1).sum(axis=-1))
