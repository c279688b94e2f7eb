"""A depth sequence of real NYU motion, as a noisy sensor would see it, and a simulated annotator.

The rendered hand is the stand-in in MANO's layout, with random betas. Its mesh, joints, skinning weights and
pose correctives all differ from those of the open hand, with which the sequence is solved.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from handmill.annotation.terms.marks import ORDER_MARGIN_MM, Mark, Marks
from handmill.fitting.api import fit
from handmill.hand.camera import project
from handmill.hand.forearm import Forearm
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import TO_OPENPOSE, HandModel, load_model
from handmill.hand.prior import CORPUS
from handmill.hand.render import render_depth
from handmill.hand.skeleton import PARENTS
from handmill.hand.skinning import pose_hand

INTRINSICS = (588.03, 587.07, 320.0, 240.0)
K = np.array([[588.03, 0, 320], [0, 587.07, 240], [0, 0, 1]])
WIDTH, HEIGHT = 640, 480
_WINDOW_PX = 300
_BODY_MM, _WALL_MM = 280, 2200
_FOREARM_RINGS, _ELBOW_SAG = ((0.26, 1.5),), (0, 0.4, 0.4)  # the elbow hangs below and behind


@dataclass(frozen=True)
class Truth:
    """In millimetres. Only the annotator and the scorer may read it."""

    joints: np.ndarray
    visible: np.ndarray

    def marks(self, frame: int, visibility: bool = True, order: bool = True) -> Marks:
        """Each joint with 1 px of noise along each axis, and its depth order where that is plain to see."""
        joints = self.joints[frame]
        pixels = project(joints, K) + np.random.default_rng(frame).normal(0, 1, (21, 2))
        behind = np.r_[0, (joints[:, 2] - joints[PARENTS, 2])[1:]] * order
        marks = (
            Mark(
                pixel=tuple(pixels[joint]),
                visible=bool(self.visible[frame, joint]) if visibility else None,
                order=None if abs(gap) < ORDER_MARGIN_MM else "nearer" if gap < 0 else "farther",
            )
            for joint, gap in enumerate(behind)
        )
        return Marks(joints=tuple(marks), confirmed=True)


def with_prior(model: HandModel, without: str = "") -> HandModel:
    """The model with the shipped poses as its prior, less those of one source."""
    with np.load(CORPUS) as corpus:
        angles = corpus["angles"][corpus["source"] != without].astype(float)
    return replace(model, poses=pose_from_angles(finger_axes(model), angles))


def render_sequence(data: Path, person: int, frames: slice, folder: Path) -> Truth:
    """Write the frames into `folder` as 16-bit PNG files in millimetres."""
    nyu = np.load(data / "joints3d/nyu.npz")
    motion_m = nyu["joints_mm"][nyu["subject"] == person][frames] / 1000
    model = with_prior(load_model(data / "mano_layout/stand_in_right.pkl"))
    fitted = fit(joints_3d=motion_m, is_left=False, model=model)
    random = np.random.default_rng(person)
    betas = np.tile(random.normal(0, 0.7, 10), (len(motion_m), 1))
    mesh = pose_hand(model, fitted.global_orient, fitted.hand_pose, betas, fitted.translation)
    folder.mkdir(parents=True)
    visible = []
    for frame, (vertices, joints) in enumerate(zip(*mesh, strict=True)):
        depth, seen = render_frame(model, vertices, joints, random)
        cv2.imwrite(str(folder / f"depth_{frame}.png"), depth)
        visible.append(seen)
    return Truth(1000 * mesh.joints.astype(float), np.array(visible))


def render_frame(
    model: HandModel, vertices: np.ndarray, joints: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A right hand with its forearm, before a body and a wall; and which joints show."""
    corner = project(joints.mean(axis=0)[None], K)[0] - _WINDOW_PX / 2
    left, top = corner.clip(0, (WIDTH - _WINDOW_PX, HEIGHT - _WINDOW_PX)).astype(int)
    camera = K - [[0, 0, left], [0, 0, top], [0, 0, 0]]
    forearm, straight = Forearm(model.faces, _FOREARM_RINGS), joints[0] - joints[9]
    arm = forearm.attached_to(vertices, straight / np.linalg.norm(straight) + _ELBOW_SAG)
    limb = 1000 * render_depth(arm, forearm.faces, camera, _WINDOW_PX, _WINDOW_PX)
    depth = np.full((HEIGHT, WIDTH), _WALL_MM, np.uint16)
    depth[100:, 200:440] = 1000 * joints[:, 2].max() + _BODY_MM
    window = depth[top : top + _WINDOW_PX, left : left + _WINDOW_PX]
    window[:] = _sensed(np.where(limb > 0, limb, window).astype(np.float32), limb > 0, random)
    return depth, _visible(model, vertices, joints, limb, camera)


def _sensed(z: np.ndarray, is_limb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Ragged edges, noise that grows with distance, and holes: on slopes, in shadow, and in blotches."""

    def noise(grain_px: int) -> np.ndarray:
        field = cv2.resize(random.standard_normal((_WINDOW_PX // grain_px,) * 2, np.float32), z.shape)
        return field / field.std()

    rows, columns = np.indices(z.shape, np.float32)
    shadow = np.roll(is_limb, -6, axis=1) & ~is_limb
    z = cv2.remap(
        z, columns + 0.6 * noise(3), rows + 0.6 * noise(3), cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE
    )
    steep = np.hypot(*np.gradient(z)) > 6
    holes = shadow | (steep & (noise(3) > 0.5)) | (noise(6) > 2.0)
    z += (1.2 + 1.9 * (np.minimum(z, 1500) / 1000 - 0.4) ** 2) * noise(2)
    return np.where(holes, 0, z).round()


def _visible(
    model: HandModel, vertices: np.ndarray, joints: np.ndarray, limb: np.ndarray, camera: np.ndarray
) -> np.ndarray:
    """A joint shows if the surface on its line of sight is skin of the bones that meet there."""
    columns, rows = project(joints, camera).round().clip(0, _WINDOW_PX - 1).astype(int).T
    surface = joints * (limb[rows, columns] / 1000 / joints[:, 2])[:, None]
    nearest = np.linalg.norm(surface[:, None] - vertices, axis=-1).argmin(axis=1)
    weights = np.pad(model.weights, ((0, 0), (0, 5)))[:, list(TO_OPENPOSE)][nearest]
    own = weights[np.arange(21), np.arange(21)] + weights[np.arange(21), PARENTS]
    return (limb[rows, columns] == 0) | ((own > 0.5) & (np.linalg.norm(surface - joints, axis=1) < 0.035))
