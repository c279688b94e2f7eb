"""Measure where the built-in detector puts its points, for the table in handmill/detection/catalogue.py.

    python tools/measure_detector.py

It renders the open hand in poses of the corpus, from all round, and regresses the detector's error on the
direction of each bone in the picture. The result is in millimetres, one value a joint.
"""

from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from handmill.detection.description import Calibration
from handmill.detection.registry import load_detector
from handmill.hand.camera import project
from handmill.hand.model import load_model
from handmill.hand.prior import pose_corpus
from handmill.hand.synthetic import Clip, render_clip
from handmill.media.frame import Frame

PICTURES = 400
DISTANCE_M = 0.5
OUTLIER_MM = 5


def main() -> None:
    clip, detector, rows, keypoints = render(), load_detector("builtin"), [], []
    for row, picture in enumerate(clip.frames):
        for _, hands in detector.detect(Path("render.png"), [Frame(0, 0.0, picture)]):
            if len(hands) == 1 and not hands[0].is_left:
                rows.append(row)
                keypoints.append(hands[0].keypoints)

    def error_mm(offset_mm: np.ndarray) -> np.ndarray:
        seen = project(Calibration(offset_m=offset_mm / 1000).points(clip.joints_3d[rows]), clip.K)
        return (seen - keypoints).ravel() * 1000 * DISTANCE_M / clip.K[0, 0]

    offset_mm = least_squares(error_mm, np.zeros(21), loss="cauchy", f_scale=OUTLIER_MM).x
    print(f"From {len(rows)} of {PICTURES} pictures: {offset_mm.round(1).tolist()}")


def render() -> Clip:
    model, random = load_model(), np.random.default_rng(0)
    tilts = random.normal(0, [25, 35], (PICTURES, 2))
    turns = Rotation.from_euler("yxz", np.c_[random.uniform(-180, 180, PICTURES), tilts], degrees=True)
    orientation = turns * Rotation.from_euler("z", 90, degrees=True)  # fingers up
    translation = orientation.apply([0.08, 0, 0]) + np.array([0, 0, DISTANCE_M])
    return render_clip(model, orientation, random.choice(pose_corpus(model), PICTURES), translation)


if __name__ == "__main__":
    main()
