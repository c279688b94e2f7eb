"""The peer of the pipeline benchmark: a plain OpenCV and MediaPipe Hands script, with MediaPipe's defaults.

It runs in an environment of its own, made with `pip install mediapipe==0.10.14`.

    pipeline_peer.py detect OUT.json VIDEO...    writes the hands of every sixth frame
    pipeline_peer.py review OUT.json CLAIMS.json writes the hands seen in a close-up of each claimed hand

A hand is {"video": path, "frame": index, "keypoints": 21 x [x, y]}.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import mediapipe
import numpy as np

STEP_FRAMES = 6
CLOSE_UP_PX = 256


def frames(video: str, wanted: Callable[[int], bool]) -> Iterator[tuple[int, np.ndarray]]:
    capture = cv2.VideoCapture(video)
    index = 0
    while capture.grab():
        if wanted(index):
            yield index, cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB)
        index += 1


def keypoints(hands: mediapipe.solutions.hands.Hands, rgb: np.ndarray) -> list[np.ndarray]:
    found = hands.process(rgb).multi_hand_landmarks or []
    return [np.array([[p.x, p.y] for p in hand.landmark]) * rgb.shape[1::-1] - 0.5 for hand in found]


def detect(*videos: str) -> list[dict]:
    rows = []
    for video in videos:
        with mediapipe.solutions.hands.Hands() as hands:
            for index, rgb in frames(video, lambda index: index % STEP_FRAMES == 0):
                rows += [
                    {"video": video, "frame": index, "keypoints": k.tolist()} for k in keypoints(hands, rgb)
                ]
    return rows


def review(claims_path: str) -> list[dict]:
    claims: dict[str, dict[int, list]] = defaultdict(dict)
    for claim in json.loads(Path(claims_path).read_text()):
        claims[claim["video"]].setdefault(claim["frame"], []).append(np.array(claim["keypoints"]))
    rows = []
    with mediapipe.solutions.hands.Hands(static_image_mode=True) as hands:
        for video, by_frame in claims.items():
            for index, rgb in frames(video, by_frame.__contains__):
                seen = [k for claimed in by_frame[index] for k in close_up(hands, rgb, claimed)]
                rows += [{"video": video, "frame": index, "keypoints": k.tolist()} for k in seen]
    return rows


def close_up(
    hands: mediapipe.solutions.hands.Hands, rgb: np.ndarray, claimed: np.ndarray
) -> list[np.ndarray]:
    side_px = 4 * np.ptp(claimed, axis=0).max()
    corner, zoom = claimed.mean(axis=0) - side_px / 2, CLOSE_UP_PX / side_px
    crop = cv2.warpAffine(rgb, np.column_stack([np.eye(2), -corner]) * zoom, (CLOSE_UP_PX, CLOSE_UP_PX))
    return [k / zoom + corner for k in keypoints(hands, crop)]


if __name__ == "__main__":
    command, out, *inputs = sys.argv[1:]
    Path(out).write_text(json.dumps({"detect": detect, "review": review}[command](*inputs)))
