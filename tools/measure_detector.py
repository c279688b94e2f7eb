"""Measure the built-in detector's constants on rendered hands that its head has not seen.

    python tools/measure_detector.py

It prints where the detector puts its points, for handmill/detection/catalogue.py, and the weights of its
confidence, for handmill/detection/builtin/merging.py.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares, minimize
from train_head import as_the_detector_frames, jittered

from handmill.detection.builtin.head import with_head
from handmill.detection.builtin.landmarks import SIZE_PX, estimate_landmarks, region_around
from handmill.detection.builtin.merging import Detection
from handmill.detection.builtin.networks import CpuNetwork, read_graph
from handmill.detection.builtin.weights import LANDMARKS, weights_folder
from handmill.detection.description import Calibration
from handmill.hand.model import load_model
from handmill.rendering.renderer import Renderer, Rendering

PICTURES = 1200
MARGIN = 1.25
OUTLIER_MM = 5
TOLERANCE = 0.1  # of the hand's size


def main() -> None:
    renders, detections = zip(*detect(), strict=True)
    joints, keypoints = np.array([r.joints for r in renders]), np.array([d.keypoints for d in detections])
    px_per_m = joints[..., 2].std(axis=1) / np.array([r.joints_m[:, 2].std() for r in renders])
    px_per_m = px_per_m[:, None, None]

    def error_mm(offset_mm: np.ndarray) -> np.ndarray:
        points = Calibration(offset_m=offset_mm / 1000).points(joints / px_per_m)
        return 1000 * (points[..., :2] - keypoints / px_per_m).ravel()

    offset_mm = least_squares(error_mm, np.zeros(21), loss="cauchy", f_scale=OUTLIER_MM).x
    print(f"From {len(renders)} of {PICTURES} pictures\noffsets in mm: {offset_mm.round(1).tolist()}")
    sizes_px = np.ptp(joints[..., :2], axis=1).max(axis=1, keepdims=True)
    is_right = np.linalg.norm(joints[..., :2] - keypoints, axis=2) < TOLERANCE * sizes_px
    terms = np.concatenate([detection.confidence_terms() for detection in detections])
    print(f"confidence weights: {logistic_regression(terms, is_right.ravel()).round(2).tolist()}")


def detect() -> list[tuple[Rendering, Detection]]:
    """Each hand that the network holds, from a rough crop and, half the time, from a second one too."""
    network = CpuNetwork(with_head(read_graph(weights_folder() / LANDMARKS)))
    random = np.random.default_rng(10**6)
    renderer, found = Renderer(load_model(), random), []
    for _ in range(PICTURES):
        render = renderer.render(with_margin, round(MARGIN * SIZE_PX), random)
        region = jittered(region_around(render.joints[:, :2]), random)
        estimates = estimate_landmarks(network, render.bgr, [region])
        if random.random() < 0.5:
            region = replace(estimates[0].ideal, mirrored=not region.mirrored)
            estimates += estimate_landmarks(network, render.bgr, [region])
        if estimates[-1].presence > 0.5:
            found.append((render, Detection(tuple(estimates))))
    return found


def with_margin(joints_m: np.ndarray, random: np.random.Generator) -> np.ndarray:
    middle = np.array([0, 0, 0.5])
    return (as_the_detector_frames(joints_m, random) - middle) / MARGIN + middle


def logistic_regression(terms: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    signed = terms * np.where(outcomes, 1, -1)[:, None]
    return minimize(lambda weights: np.logaddexp(0, -signed @ weights).mean(), np.zeros(terms.shape[1])).x


if __name__ == "__main__":
    main()
