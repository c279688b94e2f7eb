"""The float32 records that NumPy and the kernels exchange.

The kernels see a hand through a camera that is aimed at it. A point `p` of the turned hand, in metres from
the palm's centre, appears at `(scale * p.xy + shift.xy) / (1 + perspective * scale * p.z)` with the depth
`scale * p.z + shift.z`. With no perspective and a scale held at one, that is a fit in 3D.
"""

import numpy as np

JOINTS, HINGES, BETAS = 21, 6, 10
ANGLES = 5 * HINGES


def _record(**shapes: int | tuple[int, ...]) -> np.dtype:
    return np.dtype([(name, np.float32, shape) for name, shape in shapes.items()])


def size(record: np.dtype) -> int:
    return record.itemsize // 4


def offsets(record: np.dtype) -> list[int]:
    return [offset // 4 for _, offset, *_ in (record.fields or {}).values()]


def table(records: np.ndarray) -> np.ndarray:
    """Records as rows of floats; a view if they are contiguous."""
    return np.ascontiguousarray(records).reshape(-1).view(np.float32).reshape(-1, size(records.dtype))


# What a hand should look like. Weights and stiffnesses are inverse variances.
TARGET = _record(
    points=(JOINTS, 3),
    weights=JOINTS,
    depth_weights=JOINTS,
    perspective=(),
    scale_stiffness=(),
    pose_stiffness=(),
    shape_stiffness=(),
    shape=BETAS,
)

# One Gaussian over the hinge angles; its precision is a lower triangle, row by row.
COMPONENT = _record(mean=ANGLES, precision=ANGLES * (ANGLES + 1) // 2)

STATE = _record(quaternion=4, shift=3, scale=(), angles=ANGLES, betas=BETAS)

# `cost` is twice the negative log posterior, and `misfit` the targets' share of it. `curvature` is the 16th
# root of the Hessian's determinant over the rotation and the angles. `shape_factor` is the Cholesky triangle
# of the betas' marginal precision.
SOLUTION = _record(
    quaternion=4,
    shift=3,
    scale=(),
    angles=ANGLES,
    betas=BETAS,
    points=(JOINTS, 3),
    cost=(),
    misfit=(),
    curvature=(),
    shape_factor=BETAS * (BETAS + 1) // 2,
)

START = _record(quaternion=4, shift=3, scale=(), misfit=())
