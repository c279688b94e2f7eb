"""Files of the pose-format library, under MediaPipe Holistic's names, which its tools look for."""

import json
import struct
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float32
from pose_format.pose_header import VERSION, PoseHeader, PoseHeaderComponent, PoseHeaderDimensions

from handmill.hand.render import LEFT_BGR, RIGHT_BGR
from handmill.hand.skeleton import BONES
from handmill.motion.gaps import ABSENT, FILLED, SEEN
from handmill.sharing.job import Job
from handmill.sharing.timeline import SIDES, description, pieces_at, rows_at_rate, steady_fps, times_of
from handmill.storage.folder import Folder
from handmill.storage.sequences import Sequence

NAMES = ("poses",)
_COLUMNS = ("state", "joints_2d", "joints_3d", "arms_2d", "K")
_CONFIDENCE = {ABSENT: 0, SEEN: 1, FILLED: 0.5}
_ARM_POINTS = [f"{side.upper()}_{joint}" for joint in ("SHOULDER", "ELBOW", "WRIST") for side in SIDES]
_ARM_LIMBS = [(0, 1), (0, 2), (2, 4), (1, 3), (3, 5)]
_HAND_POINTS = [
    "WRIST",
    *(f"THUMB_{joint}" for joint in ("CMC", "MCP", "IP", "TIP")),
    *(
        f"{finger}_{joint}"
        for finger in ("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY")
        for joint in ("MCP", "PIP", "DIP", "TIP")
    ),
]
_COMPONENTS = [
    PoseHeaderComponent("POSE_LANDMARKS", _ARM_POINTS, _ARM_LIMBS, [(128, 128, 128)], "XYZC"),
    *(
        PoseHeaderComponent(f"{side.upper()}_{name}", _HAND_POINTS, BONES.tolist(), [bgr[::-1]], "XYZC")
        for name in ("HAND_LANDMARKS", "HAND_CAMERA_LANDMARKS")
        for side, bgr in zip(SIDES, (LEFT_BGR, RIGHT_BGR), strict=True)
    ),
]


def write(job: Job) -> None:
    for sequence in job.sequences():
        _write_pose(sequence, job.out)
        text = json.dumps(description(sequence), indent=1)
        job.out.write(f"poses/{sequence.name}.json", text.encode(), durable=False)


def _write_pose(sequence: Sequence, out: Folder) -> None:
    """The library would want the whole body in memory. It is all the points, and then all confidences."""
    time_s, source = times_of(sequence), sequence.source
    rows = rows_at_rate(time_s, fps := steady_fps(time_s, source.fps))
    with out.writing(f"poses/{sequence.name}.pose", durable=False) as stream, sequence.opened() as span:
        PoseHeader(VERSION, PoseHeaderDimensions(source.width, source.height), _COMPONENTS).write(stream)
        stream.write(struct.pack("<fIH", fps, len(rows), 1))
        for part in (_points, _confidence):
            for arrays in pieces_at(span, rows, _COLUMNS):
                stream.write(np.nan_to_num(part(arrays)).astype("<f4").tobytes())


def _points(arrays: Mapping[str, np.ndarray]) -> Float32[np.ndarray, "frames 90 3"]:
    """In the picture, a hand's z is its depth behind the wrist, in the pixels at the wrist."""
    joints, frames = arrays["joints_3d"], len(arrays["state"])
    depth_px = (joints[..., 2:] / joints[:, :, :1, 2:] - 1) * arrays["K"][:, 0, 0, None, None, None]
    arms = np.pad(arrays["arms_2d"].swapaxes(1, 2), [(0, 0), (0, 0), (0, 0), (0, 1)])
    parts = (arms, np.concatenate([arrays["joints_2d"], depth_px], axis=-1), joints)
    return np.concatenate([part.reshape(frames, -1, 3) for part in parts], axis=1)


def _confidence(arrays: Mapping[str, np.ndarray]) -> Float32[np.ndarray, "frames 90"]:
    arms = np.isfinite(arrays["arms_2d"]).all(axis=-1).swapaxes(1, 2).reshape(-1, len(_ARM_POINTS))
    hands = np.select([arrays["state"] == state for state in _CONFIDENCE], list(_CONFIDENCE.values()))
    return np.hstack([arms, *[hands.repeat(len(_HAND_POINTS), axis=1)] * 2])
