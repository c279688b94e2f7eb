"""The 21 joints, in OpenPose order: wrist, then thumb to little finger, base to tip."""

import numpy as np

FINGERS = ("thumb", "index", "middle", "ring", "little")
JOINT_NAMES = (
    "wrist",
    *(f"thumb {part}" for part in ("base", "knuckle", "joint", "tip")),
    *(
        f"{finger} {part}"
        for finger in FINGERS[1:]
        for part in ("knuckle", "second joint", "end joint", "tip")
    ),
)
PARENTS = np.array([-1, 0, 1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11, 0, 13, 14, 15, 0, 17, 18, 19])
BONES = np.stack([PARENTS[1:], np.arange(1, 21)], axis=1)
PALM = np.array([0, 5, 9, 13, 17])
TIPS = np.array([4, 8, 12, 16, 20])
