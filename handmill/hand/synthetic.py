"""A rendered clip of a moving hand, with its true joints, that drives the real pipeline without footage."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from handmill.hand.arrays import Picture
from handmill.hand.camera import default_intrinsics, image_vertices, project
from handmill.hand.forearm import Forearm
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import HandModel
from handmill.hand.render import Vertices, paint, vertex_normals
from handmill.hand.skinning import pose_hand
from handmill.hand.topology import Faces

WIDTH, HEIGHT, FPS = 640, 480, 15.0
SECONDS_A_GESTURE = 0.8
SKIN_BGR, FLUSH_BGR = np.array([150, 178, 232]), np.array([128, 142, 222])

# In degrees: flexion and abduction at a finger's base, then flexion at its other two joints.
_THUMB_OUT, _THUMB_EASY, _THUMB_IN = (-8, 8, 0, -5), (5, -5, 10, 12), (35, -12, 35, 30)
_CURLED = (65, 0, 90, 50)
_OPEN = (_THUMB_OUT, (0, 9, 4, 2), (0, 1, 4, 2), (0, -6, 4, 2), (0, -15, 4, 2))
_RELAXED = (_THUMB_EASY, (12, 4, 18, 8), (16, 0, 24, 10), (18, -2, 28, 12), (18, -6, 30, 14))
_VICTORY = (_THUMB_IN, (2, 11, 3, 2), (4, -7, 3, 2), _CURLED, _CURLED)
_POINTING = (_THUMB_OUT, (4, 4, 4, 2), _CURLED, _CURLED, _CURLED)
_HORNS = (_THUMB_OUT, (0, 5, 4, 2), (55, 0, 85, 45), (55, 0, 85, 45), (8, -12, 8, 4))
_PINCH = ((18, -5, 12, 18), (42, 2, 56, 32), (14, 0, 18, 8), (6, -5, 12, 6), (0, -13, 8, 4))

# The fingers, the hand's turn about the camera's y, x and z in degrees, and its wrist in metres.
_GESTURES = (
    (_OPEN, (-8, 0, -10), (0.01, 0.085, 0.40)),
    (_RELAXED, (22, 10, 6), (-0.01, 0.08, 0.39)),
    (_VICTORY, (-5, 4, 12), (-0.03, 0.085, 0.38)),
    (_POINTING, (-20, 6, -4), (0.0, 0.09, 0.39)),
    (_HORNS, (0, 0, -14), (0.03, 0.085, 0.38)),
    (_PINCH, (-24, 8, -2), (0.01, 0.08, 0.38)),
    (_OPEN, (5, -6, 12), (-0.02, 0.085, 0.41)),
)
_FINGERS_UP_PALM_FORWARD = Rotation.from_matrix([[0, 0, 1], [1, 0, 0], [0, 1, 0]])


@dataclass(frozen=True)
class Clip:
    frames: UInt8[np.ndarray, "frames height width 3"]
    fps: float
    K: Float32[np.ndarray, "3 3"]
    joints_3d: Float[np.ndarray, "frames 21 3"]
    joints_2d: Float[np.ndarray, "frames 21 2"]
    is_left: Bool[np.ndarray, " frames"]


def demo_clip(model: HandModel) -> Clip:
    """About five seconds of one right hand making gestures, in BGR, the same on every call."""
    return render_clip(model, *_motion(model))


def render_clip(
    model: HandModel,
    orientation: Rotation,
    hand_pose: Float[np.ndarray, "frames 45"],
    translation: Float[np.ndarray, "frames 3"],
) -> Clip:
    """A right hand of average shape, on a forearm, in these poses."""
    mesh = pose_hand(model, orientation.as_rotvec(), hand_pose, np.zeros((len(hand_pose), 10)), translation)
    K, forearm = default_intrinsics(WIDTH, HEIGHT), Forearm(model.faces)
    faces, albedo = forearm.faces, _albedo(model, len(forearm.hand_vertex))
    frames = np.repeat(_backdrop()[None], len(hand_pose), axis=0)
    for frame, hand, to_elbow in zip(frames, mesh.vertices, orientation.apply([1, 0, 0]), strict=True):
        vertices = forearm.attached_to(hand, to_elbow)
        paint(frame, image_vertices(vertices, K), faces, albedo * _light(vertices, faces))
    return Clip(frames, FPS, K, mesh.joints, project(mesh.joints, K), np.zeros(len(frames), bool))


def _motion(model: HandModel) -> tuple[Rotation, np.ndarray, np.ndarray]:
    key_times = SECONDS_A_GESTURE * np.arange(len(_GESTURES))
    times = np.arange(round(key_times[-1] * FPS) + 1) / FPS
    fingers, turns, wrists = (
        PchipInterpolator(key_times, keys)(times) for keys in zip(*_GESTURES, strict=True)
    )
    angles = np.zeros((len(times), 5, 6))
    angles[..., [0, 1, 3, 5]] = np.radians(fingers)
    orientation = Rotation.from_euler("yxz", turns, degrees=True) * _FINGERS_UP_PALM_FORWARD
    hand_pose = pose_from_angles(finger_axes(model), angles.reshape(-1, 30))
    return orientation, hand_pose, wrists - model.joint_template[0]


def _albedo(model: HandModel, vertex_count: int) -> np.ndarray:
    """Skin that is redder towards the fingertips."""
    to_tip_m = np.linalg.norm(model.v_template[:, None] - model.v_template[model.tips], axis=2).min(1)
    flush = np.pad(np.exp(-to_tip_m / 0.03), (0, vertex_count - len(to_tip_m)))[:, None]
    return SKIN_BGR + flush * (FLUSH_BGR - SKIN_BGR)


def _light(vertices: Vertices, faces: Faces) -> np.ndarray:
    """A soft key light, with shadows that stay reddish as in skin."""
    normals = vertex_normals(vertices, faces)
    key = ((normals @ [-0.45, -0.45, -0.77] + 0.25) / 1.25).clip(0, 1)[:, None]
    shadow = np.array([0.33, 0.36, 0.44])
    return shadow + (0.9 - shadow) * key + 0.14 * normals[:, 2:] ** 2


def _backdrop() -> Picture:
    """A blue-grey wall, out of focus."""
    corners = [
        [(176, 156, 128), (196, 180, 152), (160, 136, 108)],
        [(128, 104, 80), (150, 126, 98), (112, 88, 68)],
    ]
    return cv2.resize(np.array(corners, np.uint8), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
