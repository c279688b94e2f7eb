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
    """Fine detail in the middle of a crop along its most blurred direction, as a share of all contrast."""
    quarter = len(crop) // 4
    grey = cv2.cvtColor(crop[quarter:-quarter, quarter:-quarter], cv2.COLOR_BGR2GRAY).astype(np.float32)
    fine, coarse = (_slopes(cv2.GaussianBlur(grey, (0, 0), sigma_px)) for sigma_px in (1.0, 3.0))
    return float(max((fine - coarse).min() / fine.mean(), 0.0)) if fine.any() else 0.0


def _slopes(grey: Float[np.ndarray, "side side"]) -> Float[np.ndarray, "4"]:
    """How steeply the picture changes across, down, and along both diagonals."""
    end = len(grey) - 1
    return np.array(
        [
            cv2.norm(grey[1:end, 1:end], grey[1 + down : end + down, 1 + right : end + right])
            / np.hypot(down, right)
            for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        ]
    )
