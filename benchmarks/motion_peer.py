"""The peer of the motion benchmark: MediaPipe Holistic with its defaults, on every frame.

It runs in an environment of its own, made with `pip install mediapipe==0.10.14`.

    motion_peer.py VIDEO...    prints the CPU seconds, and each video's frames with both hands, as JSON
"""

import json
import sys
import time

import mediapipe
from pipeline_peer import frames


def with_both_hands(video: str) -> list[int]:
    with mediapipe.solutions.holistic.Holistic() as holistic:
        results = ((index, holistic.process(rgb)) for index, rgb in frames(video, lambda _: True))
        return [index for index, seen in results if seen.left_hand_landmarks and seen.right_hand_landmarks]


if __name__ == "__main__":
    started = time.process_time()
    both = {video: with_both_hands(video) for video in sys.argv[1:]}
    print(json.dumps({"both": both, "cpu_s": time.process_time() - started}))
