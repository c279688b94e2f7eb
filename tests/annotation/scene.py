"""A short depth sequence of the open hand, which closes its fingers while it turns."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from handmill.annotation.prepare import create_project
from handmill.annotation.settings import Recording
from handmill.annotation.terms.marks import Mark, Marks
from handmill.hand.camera import project
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import load_model
from handmill.hand.render import render_depth
from handmill.hand.skinning import pose_hand

INTRINSICS = (300.0, 300.0, 159.5, 119.5)
K = np.array([[300, 0, 159.5], [0, 300, 119.5], [0, 0, 1]])
WALL_MM = 1500


def depth_frames(frames, is_left=False):
    """Noisy depth with holes, and the true joints, both in millimetres."""
    model, time, random = load_model(), np.linspace(0, 1, frames)[:, None], np.random.default_rng(0)
    angles = (
        time * np.r_[0.3, 0, 0, 0.3, 0, 0.3, np.outer([0.3, 0.5, 0.8, 1], [0.7, 0, 0, 0.9, 0, 0.5]).ravel()]
    )
    turns = Rotation.from_euler("xzy", [90, 80, -15] + time * [0, 20, 35], degrees=True).as_rotvec()
    betas = np.tile([0.6, -0.5, 0.5, 0, 0.5, 0, 0, 0, 0, 0], (frames, 1))
    places = ([0.03, 0.08, 0.48] + time * [0.03, 0, 0.03]) * [-1 if is_left else 1, 1, 1]
    mesh = pose_hand(model, turns, pose_from_angles(finger_axes(model), angles), betas, places, is_left)
    depth = 1000 * np.array([render_depth(vertices, model.faces, K, 320, 240) for vertices in mesh.vertices])
    depth = np.where(depth > 0, depth + random.normal(0, 1, depth.shape), WALL_MM)
    return np.where(random.random(depth.shape) < 0.01, 0, depth).round().astype(np.uint16), 1000 * mesh.joints


def render(folder, frames=12, is_left=False):
    depth, joints_mm = depth_frames(frames, is_left)
    write(folder, depth)
    return joints_mm


def write(folder, depth):
    folder.mkdir(parents=True)
    for frame, each in enumerate(depth):
        cv2.imwrite(str(folder / f"depth_{frame}.png"), each)


def new_project(folder, depth, **settings):
    create_project(folder, [depth], Recording(intrinsics=INTRINSICS, unit_mm=1, **settings))
    return folder


def marks_at(joints_mm, **changes):
    """`changes` are those of single marks, such as j8={"visible": False}."""
    marks = [
        {"pixel": tuple(pixel)} | changes.get(f"j{joint}", {})
        for joint, pixel in enumerate(project(joints_mm, K))
    ]
    return Marks(joints=tuple(Mark(**mark) for mark in marks), confirmed=True)


def annotate(opened, joints_mm):
    for frame in opened.info.references:
        opened.save_marks(frame, marks_at(joints_mm[frame]))


def as_coco(joints_mm, frames):
    keypoints = np.pad(project(joints_mm, K), ((0, 0), (0, 0), (0, 1)), constant_values=2)
    return {
        "images": [{"id": frame, "file_name": f"depth_{frame}.png"} for frame in frames],
        "annotations": [
            {"image_id": frame, "category_id": 1, "keypoints": keypoints[frame].ravel().tolist()}
            for frame in frames
        ],
        "categories": [{"id": 1, "name": "hand"}],
    }


def error_mm(joints_mm, truth_mm):
    return np.linalg.norm(joints_mm - truth_mm, axis=-1).mean()
