"""Scripted hands, whose truth is known, and a detector that sees them in any video of the same name."""

from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from handmill.detection.protocol import Hand
from handmill.hand.camera import default_intrinsics, project
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.model import load_model
from handmill.hand.skinning import pose_joints
from handmill.media.encoding import write_video
from handmill.sharing.export import export
from tests.collecting import collect
from tests.web.datasets import LENIENT

FPS, WIDTH, HEIGHT = 20, 320, 240
K = default_intrinsics(WIDTH, HEIGHT, may_be_crop=False)
MOTION = {"motion": True, "detector": f"{__name__}:Scripted"} | LENIENT
SCRIPTS, BODIES, DETECTED = {}, {}, []


@cache
def _upright(is_left, size):
    model, bent = load_model(), np.tile([0.2, 0, 0, 0.3, 0, 0.15], (1, 5))
    turn = Rotation.from_matrix([[[0, 0, 1], [1, 0, 0], [0, 1, 0]]]).as_rotvec()
    pose = pose_from_angles(finger_axes(model), bent)
    [joints] = pose_joints(model, turn, pose, np.zeros((1, 10)), np.zeros((1, 3)), is_left)
    return size * (joints - joints.mean(axis=0))


def hand(is_left, x, y=0.0, z=0.7, size=1.0):
    """Its side, and its joints about that centre. The palm faces the camera."""
    return is_left, _upright(is_left, size) + np.array([x, y, z])


def pair(time_s):
    """Two hands that sway apart from each other."""
    return [hand(True, 0.15, 0.05 * np.sin(3 * time_s)), hand(False, -0.15, 0.05 * np.cos(2 * time_s))]


class Scripted:
    def detect(self, path, frames):
        for frame in frames:
            DETECTED.append(frame.index)
            rng, hands = np.random.default_rng(frame.index), SCRIPTS.get(path.stem, pair)(frame.timestamp)
            yield frame, [self._seen(*each, rng) for each in hands]

    def detect_people(self, path, frames):
        bodies = BODIES.get(path.stem)
        for frame, hands in self.detect(path, frames):
            yield frame, hands, bodies(frame.timestamp) if bodies and not frame.index % 2 else None

    @staticmethod
    def _seen(is_left, joints, rng):
        depth_px = (joints[:, 2] - joints[0, 2]) * K[0, 0] / joints[:, 2].mean()
        return Hand(project(joints, K) + rng.normal(0, 0.3, (21, 2)), np.full(21, 0.9), is_left, depth_px)


def film(folder, name, *shots_s, script=pair, bodies=None):
    """A video of still pictures, one a shot."""
    SCRIPTS[name], BODIES[name], rng = script, bodies, np.random.default_rng(list(name.encode()))
    pictures = (
        np.kron(rng.integers(0, 255, (12, 16, 3)), np.ones((20, 20, 1))).astype(np.uint8) for _ in shots_s
    )
    frames = [
        each for each, seconds in zip(pictures, shots_s, strict=True) for _ in range(round(seconds * FPS))
    ]
    write_video(path := folder / f"{name}.mp4", frames, FPS)
    return path


def exported(dataset):
    """The arrays of each file of the `npz` export, in the order of their names."""
    out = dataset.with_name(f"npz{len(list(dataset.parent.glob('npz*')))}")
    export(dataset, "npz", out)
    return [dict(np.load(path)) for path in sorted(out.rglob("*.npz"))]


def sequences_of(folder, script, *shots_s, bodies=None, **settings):
    collect(
        [film(folder, "scene", *shots_s, script=script, bodies=bodies)], folder / "out", **MOTION | settings
    )
    return exported(folder / "out")
