"""The scores that come from the picture and the keypoints. The fit supplies the others."""

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8


def keypoint_scores(
    confidence: Float[np.ndarray, "hands 21"],
    joints_2d: Float[np.ndarray, "hands 21 2"],
    frame_size: Int[np.ndarray, "hands 2"],
) -> dict[str, Float[np.ndarray, " hands"]]:
    """Size and position are those of the fitted joints, which include any that the detector missed."""
    size_px = np.ptp(joints_2d, axis=1).max(axis=1)
    beyond_px = np.maximum(-0.5 - joints_2d, joints_2d - (frame_size[:, None] - 0.5)).max(axis=(1, 2))
    return {
        "mean_confidence": confidence.mean(axis=1),
        "joint_confidence": confidence.min(axis=1),
        "size_px": size_px,
        "outside": np.maximum(beyond_px, 0) / np.maximum(size_px, 1),
    }


def sharpness(crop: UInt8[np.ndarray, "side side 3"]) -> float:
    """Fine over coarse contrast in the middle of a crop, along its most blurred direction, from 0 to 1."""
    quarter = len(crop) // 4
    grey = cv2.cvtColor(crop[quarter:-quarter, quarter:-quarter], cv2.COLOR_BGR2GRAY).astype(np.float32)
    fine, coarse = cv2.GaussianBlur(grey, (0, 0), 1.0), cv2.GaussianBlur(grey, (0, 0), 3.0)
    ratios = []
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        fine_step, coarse_step = (
            cv2.norm(
                image[1:-1, 1:-1], image[1 + down : len(image) - 1 + down, 1 + right : len(image) - 1 + right]
            )
            for image in (fine, coarse)
        )
        ratios.append(1 - coarse_step / fine_step if fine_step else 0.0)
    return float(max(min(ratios), 0.0))
