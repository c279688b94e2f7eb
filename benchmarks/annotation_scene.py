"""A depth sequence of real NYU motion, over a table, as a noisy sensor sees it, and an annotator who errs.

The rendered hand is the stand-in in MANO's layout, with random betas. Its mesh, joints, skinning weights and
pose correctives all differ from those of the open hand, with which the sequence is solved.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, minimum_filter1d
from scipy.spatial import ConvexHull

from handmill.annotation.terms.marks import ORDER_MARGIN_MM, Mark, Marks
from handmill.fitting.api import fit
from handmill.hand.camera import project
from handmill.hand.forearm import Forearm
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import TO_OPENPOSE, HandModel, load_model
from handmill.hand.prior import CORPUS
from handmill.hand.render import render_depth
from handmill.hand.skeleton import PALM, PARENTS
from handmill.hand.skinning import pose_hand

INTRINSICS = (588.03, 587.07, 320.0, 240.0)
K = np.array([[588.03, 0, 320], [0, 587.07, 240], [0, 0, 1]])
WIDTH, HEIGHT = 640, 480
_WINDOW_PX = 300
_FOREARM_RINGS, _ELBOW_SAG = ((0.26, 1.5),), (0, 0.4, 0)
_ERRING_SHARE = 0.1

# The table slopes away towards the top of the frame. The hand sinks onto it and rises, every ten seconds.
_UP, _TABLE_M, _WALL_MM = np.array([0, -0.5, -(0.75**0.5)]), 0.8, 2200
_HIGHEST_M, _PERIOD_FRAMES = 0.15, 300
_BOXES = ((90, 150, 70, 60, 50), (480, 330, 90, 50, 80))  # x, y, width, height; mm
_HANDLE_M = (0.16, 0.03, 0.03)


@dataclass(frozen=True)
class Truth:
    """In millimetres. Only the annotator and the scorer may read it."""

    joints: np.ndarray
    visible: np.ndarray

    def marks(self, frame: int, visibility: bool = True, order: bool = True) -> Marks:
        """Each joint with 1 px of noise along each axis. A tenth of the visibilities and orders are wrong."""
        joints, random = self.joints[frame], np.random.default_rng(frame)
        pixels = project(joints, K) + random.normal(0, 1, (21, 2))
        behind = joints[:, 2] - joints[PARENTS, 2]
        signs = np.sign(behind).astype(int) * (np.abs(behind) >= ORDER_MARGIN_MM)
        slips = (random.random((2, 21)) < _ERRING_SHARE).astype(int)
        signs = (signs + 1 + slips[0] * random.integers(1, 3, 21)) % 3 - 1
        marks = (
            Mark(
                pixel=tuple(pixels[joint]),
                visible=bool(self.visible[frame, joint] ^ slips[1, joint]) if visibility else None,
                order=(None, "farther", "nearer")[sign] if order and joint else None,
            )
            for joint, sign in enumerate(signs)
        )
        return Marks(joints=tuple(marks), confirmed=True)


def with_prior(model: HandModel, without: str = "") -> HandModel:
    """The model with the shipped poses as its prior, less those of one source."""
    with np.load(CORPUS) as corpus:
        angles = corpus["angles"][corpus["source"] != without].astype(float)
    return replace(model, poses=pose_from_angles(finger_axes(model), angles))


def render_sequence(data: Path, person: int, frames: slice, folder: Path, held: bool = False) -> Truth:
    """Write the frames into `folder` as 16-bit PNG files in millimetres. `held` puts a handle in the hand."""
    nyu = np.load(data / "joints3d/nyu.npz")
    motion_m = nyu["joints_mm"][nyu["subject"] == person][frames] / 1000
    model = with_prior(load_model(data / "mano_layout/stand_in_right.pkl"))
    fitted = fit(joints_3d=motion_m, is_left=False, model=model)
    random = np.random.default_rng(person)
    betas = np.tile(random.normal(0, 0.7, 10), (len(motion_m), 1))
    mesh = pose_hand(model, fitted.global_orient, fitted.hand_pose, betas, fitted.translation)
    moves = _onto_table(mesh.vertices)[:, None]
    folder.mkdir(parents=True)
    scene, visible = _empty_scene(random), []
    for frame, (vertices, joints) in enumerate(zip(mesh.vertices + moves, mesh.joints + moves, strict=True)):
        depth, seen = _render_frame(model, vertices, joints, scene, held, random)
        cv2.imwrite(str(folder / f"depth_{frame}.png"), depth)
        visible.append(seen)
    return Truth(1000 * (mesh.joints + moves).astype(float), np.array(visible))


def _onto_table(vertices: np.ndarray) -> np.ndarray:
    """Each frame's move along the line of sight, which leaves the hand at its height over the table."""
    lowest = gaussian_filter1d(minimum_filter1d((vertices @ _UP).min(axis=1), 9), 2) + _TABLE_M
    wanted = _HIGHEST_M * np.sin(2 * np.pi * np.arange(len(vertices)) / _PERIOD_FRAMES).clip(0) ** 2
    sight = gaussian_filter1d(vertices.mean(axis=1), 5, axis=0)
    return sight * ((wanted - lowest) / (sight @ _UP))[:, None]


def _empty_scene(random: np.random.Generator) -> np.ndarray:
    """The table with boxes on it, before a wall. The sensor bends it by a few millimetres."""
    rows, columns = np.indices((HEIGHT, WIDTH))
    depth = -1000 * _TABLE_M / (np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(K).T @ _UP)
    depth += cv2.resize(random.normal(0, 2, (4, 5)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    for x, y, width, height, tall_mm in _BOXES:
        depth[y : y + height, x : x + width] -= tall_mm
    depth[:30] = _WALL_MM
    return depth.astype(np.float32)


def _render_frame(
    model: HandModel,
    vertices: np.ndarray,
    joints: np.ndarray,
    scene: np.ndarray,
    held: bool,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """A right hand with its forearm in the scene, and which joints show."""
    corner = project(joints.mean(axis=0)[None], K)[0] - _WINDOW_PX / 2
    left, top = corner.clip(0, (WIDTH - _WINDOW_PX, HEIGHT - _WINDOW_PX)).astype(int)
    camera = K - [[0, 0, left], [0, 0, top], [0, 0, 0]]
    forearm, straight = Forearm(model.faces, _FOREARM_RINGS), joints[0] - joints[9]
    to_elbow = straight / np.linalg.norm(straight) + _ELBOW_SAG
    points, faces = forearm.attached_to(vertices, to_elbow - min(to_elbow @ _UP, 0) * _UP), forearm.faces
    if held:
        handle = _handle(joints)
        points, faces = (
            np.vstack([points, handle]),
            np.vstack([faces, len(points) + ConvexHull(handle).simplices]),
        )
    limb = 1000 * render_depth(points, faces, camera, _WINDOW_PX, _WINDOW_PX)
    depth = scene + _noise_mm(scene) * _noise(scene.shape, 2, random)
    behind = scene[window := np.s_[top : top + _WINDOW_PX, left : left + _WINDOW_PX]]
    is_limb = (limb > 0) & (limb < behind)
    depth[window] = _sensed(np.where(is_limb, limb, behind).astype(np.float32), is_limb, random)
    return depth.round().astype(np.uint16), _visible(model, vertices, joints, limb, camera)


def _handle(joints: np.ndarray) -> np.ndarray:
    """The corners of a bar that lies across the palm, and sticks out on the thumb's side."""
    across = joints[5] - joints[17]
    outwards = np.cross(across, joints[9] - joints[0])
    axes = np.array([across, outwards, np.cross(across, outwards)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    centre = joints[PALM].mean(axis=0) + 0.03 * (axes[0] + axes[1])
    return centre + (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * _HANDLE_M @ axes


def _sensed(z: np.ndarray, is_limb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Ragged edges, noise that grows with distance, and holes: on slopes, in shadow, and in blotches."""
    noise = partial(_noise, z.shape, random=random)
    rows, columns = np.indices(z.shape, np.float32)
    shadow = np.roll(is_limb, -6, axis=1) & ~is_limb
    z = cv2.remap(
        z, columns + 0.6 * noise(3), rows + 0.6 * noise(3), cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE
    )
    steep = np.hypot(*np.gradient(z)) > 6
    holes = shadow | (steep & (noise(3) > 0.5)) | (noise(6) > 2.0)
    z += _noise_mm(z) * noise(2)
    return np.where(holes, 0, z).round()


def _noise(shape: tuple[int, ...], grain_px: int, random: np.random.Generator) -> np.ndarray:
    field = cv2.resize(random.standard_normal([side // grain_px for side in shape], np.float32), shape[::-1])
    return field / field.std()


def _noise_mm(z: np.ndarray) -> np.ndarray:
    return 1.2 + 1.9 * (np.minimum(z, 1500) / 1000 - 0.4) ** 2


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
