"""A dataset with sequences whose truth is scripted: a camera that travels, a hand that leaves, and text."""

from unittest import mock

import numpy as np
from scipy.spatial.transform import Rotation

from handmill.camera.path import CameraPath
from handmill.media.encoding import write_video
from tests.collecting import collect
from tests.motion.scenes import FPS, HEIGHT, MOTION, SCRIPTS, WIDTH, hand

TEXT = 'Pick up "the cup" & say ü 手 😀 \\n $(true) {0} %s'
NAME = "a.b 'c' {d}, ü"
LOST_FROM = 44  # the frame from which the camera has no pose


def numbered(path, frames, fps=FPS, size=(WIDTH, HEIGHT), script=None):
    """A video whose corner tells each frame's index to `index_of`."""
    picture = np.kron(np.random.default_rng(frames).integers(60, 200, (12, 16, 3)), np.ones((20, 20, 1)))
    pictures = np.tile(picture[: size[1], : size[0]].astype(np.uint8), (frames, 1, 1, 1))
    pictures[:, :16, :64] = (
        np.unpackbits(np.uint8(range(frames))[:, None], axis=1).repeat(8, 1)[:, None, :, None] * 255
    )
    write_video(path, pictures, fps)
    if script:
        SCRIPTS[path.stem] = script
    return path


def index_of(bgr, left=0, top=0, zoom=1):
    bits = bgr[round(top + 8 * zoom), np.round(left + zoom * np.arange(4, 64, 8)).astype(int), 1] > 127
    return int(np.packbits(bits)[0])


def leaving(time_s):
    """Hands that turn. The left one comes late, is missed in one frame, and is away for a second."""

    def turned(is_left, x):
        joints = hand(is_left, x, 0.04 * np.sin(4 * time_s))[1]
        turn = Rotation.from_rotvec(np.array([0.2, 0.3, 0.4]) * np.sin(2 * time_s + x))
        return is_left, turn.apply(joints - joints[0]) + joints[0]

    is_away = time_s < 0.1 or round(time_s * FPS) == 10 or 0.9 < time_s < 1.9
    return [turned(False, -0.14), *([] if is_away else [turned(True, 0.14)])]


def travelling(_views, _K, _width, _height, palms):
    frames = np.arange(len(palms))[:, None]
    poses = np.tile(np.eye(4, dtype=np.float32), (len(palms), 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(frames * [0.01, 0.09, -0.02]).as_matrix()
    poses[:, :3, 3] = frames * [0.01, -0.002, 0.004]
    poses[LOST_FROM:] = np.nan
    return CameraPath("moving", poses)


def build(folder, **settings):
    """The videos and their dataset. The second is narrower and slower, and has no subtitles."""
    videos = [
        numbered(folder / f"{NAME}.mp4", 50, script=leaving),
        numbered(folder / "narrow.mp4", 10, fps=10, size=(280, 240)),
    ]
    videos[0].with_suffix(".srt").write_text(f"1\n00:00:00,000 --> 00:00:09,000\n{TEXT}\n", encoding="utf-8")
    with mock.patch("handmill.stages.motion.camera_path", travelling):
        collect(videos, folder / "dataset", **MOTION | settings)
    return videos, folder / "dataset"


def in_world(sequence, points):
    """Points of shape (frames, 2, points, 3)."""
    poses = sequence["world_from_camera"][:, None]
    return points @ poses[..., :3, :3].mT + poses[..., None, :3, 3]
