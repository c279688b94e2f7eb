"""Poses in which a hand holds something, found by fitting each finger to a simple object.

Every object is a rounded box, which may be a ball, a rod, a block, a plate or a table top. Lengths are in
metres, in the frame of the model's hand at rest.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import HandModel
from handmill.hand.skinning import pose_joints

Points = Float[np.ndarray, "*points 3"]

_PALM_SKIN = np.array([[x, -0.017, z] for x in (0.06, 0, -0.04, -0.08) for z in (-0.028, 0, 0.025)])
_FLESH_M = np.array([0.009, 0.009, 0.008, 0.004])  # about the points that `_finger_points` gives
_TOLERANCE_M = 0.004
_CANDIDATES = 600
_STIFFNESS = np.array([6, 15, 15, 4, 15, 3])  # against each hinge's difference from the whole hand's pose


@dataclass(frozen=True, eq=False)
class RoundedBox:
    """All points within `radius` of a box. The rows of `axes` are the box's directions."""

    centre: Float[np.ndarray, "3"]
    axes: Float[np.ndarray, "3 3"]
    half_sides: Float[np.ndarray, "3"]
    radius: float

    def offsets(self, points: Points) -> Points:
        """From the inner box to the points, along its axes."""
        local = (points - self.centre).reshape(-1, 3) @ self.axes.T
        return (local - local.clip(-self.half_sides, self.half_sides)).reshape(points.shape)

    def distance(self, points: Points) -> Float[np.ndarray, "*points"]:
        """To the surface, and negative inside."""
        offsets = self.offsets(points)
        return np.sqrt(np.einsum("...x,...x", offsets, offsets)) - self.radius


@dataclass(frozen=True, eq=False)
class Grasp:
    angles: Float[np.ndarray, " 30"]
    held: RoundedBox


def random_grasps(
    model: HandModel, poses: Float[np.ndarray, "poses 30"], count: int, random: np.random.Generator
) -> list[Grasp]:
    """Grasps by a hand of average shape. Each finger's hinge angles are near those of one of `poses`."""
    angles = random.choice(poses, 8 * _CANDIDATES).reshape(-1, 5, 6)
    angles[:, 0] += random.normal(0, [0.15, 0.15, 0.1, 0.1, 0.05, 0.1], (len(angles), 6))
    points = _finger_points(model, angles)
    grasps: list[Grasp] = []
    while len(grasps) < count:
        rows = random.integers(len(angles), size=_CANDIDATES)
        if grasp := _close(angles[rows], points[rows], *_random_object(random), random):
            grasps.append(grasp)
    return grasps


def _finger_points(model: HandModel, angles: np.ndarray) -> Float[np.ndarray, "poses 5 4 3"]:
    """The middle of each finger's first bone, its other two joints and its tip."""
    zeros = np.zeros((len(angles), 10))
    hand_pose = pose_from_angles(finger_axes(model), angles.reshape(-1, 30))
    points = pose_joints(model, zeros[:, :3], hand_pose, zeros, zeros[:, :3])[:, 1:].reshape(-1, 5, 4, 3)
    points[:, :, 0] = points[:, :, :2].mean(axis=2)
    return points


def _random_object(random: np.random.Generator) -> tuple[RoundedBox, int, bool]:
    """An object clear of the palm, how many fingers touch it, and whether they wrap around it."""
    uniform = random.uniform
    kind = random.choice(
        ["rod", "ball", "block", "plate", "pinch", "table"], p=np.array([5, 2, 4, 4, 4, 1]) / 20
    )
    centre, tilt = random.normal([-0.08, -0.03, 0.005], [0.012, 0.005, 0.01]), random.normal(0, 0.25, 3)
    half_sides, radius, gap, fingers = np.zeros(3), 0.004, uniform(0, 0.04), random.choice([3, 4, 5, 5, 5])
    if kind == "rod":
        half_sides[2], radius = uniform(0.02, 0.12), uniform(0.007, 0.043)
        tilt[1], gap, fingers = uniform(-0.6, 0.1), gap * random.integers(2), 5
    elif kind == "ball":
        radius = uniform(0.015, 0.055)
    elif kind == "block":
        half_sides, tilt[2] = uniform(0.006, [0.04, 0.06, 0.07]), uniform(-1, 0.3)
    elif kind == "plate":
        half_sides, tilt[2] = uniform([0.03, 0, 0.025], [0.11, 0.015, 0.1]), uniform(0.3, 1.5)
        centre = random.normal([-0.085, -0.055, 0.02], 0.01) - Rotation.from_rotvec(tilt).apply(
            [half_sides[0] - 0.025, 0, 0]
        )
        gap = 0
    elif kind == "pinch":
        half_sides, radius = uniform(0, 0.012, 3) * [1, 1, random.choice([1, 7])], uniform(0.003, 0.012)
        centre, tilt = random.normal([-0.09, -0.065, 0.028], 0.012), random.normal(0, 0.8, 3)
        gap, fingers = 0, random.choice([2, 2, 3, 4])
    else:
        half_sides, tilt, gap = np.array([0.25, 0.01, 0.25]), tilt * 0.6, gap / 2
    held = RoundedBox(centre, Rotation.from_rotvec(tilt).as_matrix().T, half_sides, radius)
    while (short := gap - held.distance(_PALM_SKIN).min()) > 0:
        held = replace(held, centre=held.centre + (short + 0.001) * np.array([-0.25, -1, 0]))
    return held, int(fingers), gap < 0.008 and kind in ("rod", "ball")


def _close(
    angles: Float[np.ndarray, "poses 5 6"],
    points: Float[np.ndarray, "poses 5 4 3"],
    held: RoundedBox,
    fingers: int,
    wraps: bool,
    random: np.random.Generator,
) -> Grasp | None:
    """Take the pose that fits best as a whole, then swap each finger for a like one that fits better."""
    gaps = (held.distance(points) - _FLESH_M) / _TOLERANCE_M
    misfit = np.square(gaps.clip(max=0)) @ np.full(4, 3.0)
    misfit[:, :fingers] += gaps[:, :fingers].clip(min=0) @ [0, 0.3 * wraps, 0.3 + 0.3 * wraps, 1]
    whole = (misfit[:, 1:].sum(axis=1) + random.gumbel(0, 1.5, len(angles))).argmin()
    unlike = np.square(angles - angles[whole]) @ _STIFFNESS
    # The thumb is free of the other fingers, and presses against the index finger.
    normals = held.offsets(points[:, :2, 3])
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-9
    unlike[:, 0] = 2 * normals[:, 0] @ normals[whole, 1] + random.gumbel(0, 0.5, len(angles))
    chosen = (misfit + unlike).argmin(axis=0), np.arange(5)
    if gaps[chosen].min() < -1 or gaps[chosen][:2].min(axis=1).max() > 1.5:
        return None
    return Grasp(angles[chosen].ravel(), held)
