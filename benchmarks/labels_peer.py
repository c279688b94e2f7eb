"""MediaPipe for the labels benchmark, run by a Python with `pip install mediapipe==0.10.14`.

    labels_peer.py hands|holistic [JOBS.json] > COLUMNS.json

The jobs, [[PATH, FRAME_INDICES], ...], come from that file or from the standard input.
Both have their defaults, except that Hands may find four hands.
Holistic gives no metric 3D, so its depth in pixels is used.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mediapipe import solutions
from pipeline_peer import frames


def points(landmarks: Any) -> np.ndarray:
    return np.array([[point.x, point.y, point.z] for point in landmarks.landmark])


def hands_in(result: Any, size_px: np.ndarray) -> Iterator[tuple[bool, np.ndarray, np.ndarray]]:
    if hasattr(result, "left_hand_landmarks"):
        for is_left, hand in ((True, result.left_hand_landmarks), (False, result.right_hand_landmarks)):
            if hand:
                yield is_left, points(hand) * size_px, points(hand) * size_px
    elif result.multi_hand_landmarks:
        found = result.multi_handedness, result.multi_hand_landmarks, result.multi_hand_world_landmarks
        for side, hand, world in zip(*found, strict=True):
            # It names the sides as in a selfie.
            yield side.classification[0].label == "Right", points(hand) * size_px, points(world)


def main(solution: str, file: str | None = None) -> None:
    columns: dict[str, list] = {
        name: [] for name in ("source", "frame_index", "is_left", "joints_2d", "joints_3d")
    }
    jobs = json.loads(Path(file).read_text()) if file else json.load(sys.stdin)
    is_still = all(indices == [0] for _, indices in jobs)
    made = (
        solutions.hands.Hands(is_still, 4) if solution == "hands" else solutions.holistic.Holistic(is_still)
    )
    for source, (path, indices) in enumerate(jobs):
        if not is_still:
            made.reset()
        still = [(0, cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB))] if is_still else None
        for index, rgb in still or frames(path, set(indices).__contains__):
            for is_left, seen, world in hands_in(made.process(rgb), np.take(rgb.shape, [1, 0, 1])):
                row = source, index, is_left, (seen[:, :2] - 0.5).tolist(), world.tolist()
                for column, value in zip(columns.values(), row, strict=True):
                    column.append(value)
    json.dump(columns, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
