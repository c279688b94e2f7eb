"""What the references before and after a frame say about its pose."""

import numpy as np
from jaxtyping import Float

from handmill.fitting.solver.rig import POSE_SIZE, ROTATION, WRIST, Pose, step_between, stepped

_LEAST_RATE = 0.02  # rad^2/s: references that happen to agree do not prove that nothing moved between them
_REFERENCE_SIGMA = 0.05  # rad


def interpolate(
    times_s: Float[np.ndarray, " rows"], references: dict[int, Pose]
) -> Float[np.ndarray, "rows 2 36"]:
    """Each row's mean and precision, if the angles walk at random from one reference's to the next one's.

    The walk's rate is measured on the references. The wrist's position is left free.
    """
    rows = np.array(sorted(references))
    poses, known_s = np.array([references[row] for row in rows]), times_s[rows]
    steps = np.array([step_between(*pair) for pair in zip(poses, [*poses[1:], poses[-1]], strict=True)])
    rates = (steps[:-1] ** 2 / np.diff(known_s)[:, None]).sum(axis=0) / max(len(rows) - 1, 1)
    rates[ROTATION] = rates[ROTATION].mean()
    after = np.searchsorted(known_s, times_s)
    before, after = (after - 1).clip(0), after.clip(max=len(rows) - 1)
    since_s, until_s = np.abs(times_s - known_s[before]), np.abs(known_s[after] - times_s)
    shares = np.divide(since_s, since_s + until_s, out=np.zeros(len(times_s)), where=before != after)
    means = [stepped(poses[at], share * steps[at]) for at, share in zip(before, shares, strict=True)]
    variances = np.outer(since_s * (1 - shares), np.maximum(rates, _LEAST_RATE)) + _REFERENCE_SIGMA**2
    precisions = np.ones((len(times_s), POSE_SIZE)) / variances
    precisions[:, WRIST] = precisions[rows] = 0
    return np.stack([means, precisions], axis=1)
