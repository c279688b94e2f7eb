"""Depth maps as points and surfaces."""

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from handmill.annotation.depth.sequence import Depth

Point = Float[np.ndarray, "3"]
Camera = Float[np.ndarray, "3 3"]


def unproject(pixels: Float[np.ndarray, "*points 2"], z: np.ndarray | float, K: Camera) -> np.ndarray:
    """The camera-space points that lie at depth `z` behind pixels."""
    rays = np.ones((*pixels.shape[:-1], 3))
    rays[..., :2] = (pixels - K[:2, 2]) / K.diagonal()[:2]
    return np.asarray(rays * np.asarray(z)[..., None])


def points_of(depth: Depth, K: Camera) -> Float[np.ndarray, "height width 3"]:
    return unproject(np.indices(depth.shape[::-1]).T, depth, K)


def coarse(depth: Depth, K: Camera, width_px: int) -> tuple[Depth, Camera, int]:
    """A copy of about that width without speckles, its camera, and the step between its pixels."""
    step = max(1, depth.shape[1] // width_px)
    small = cv2.medianBlur(np.ascontiguousarray(depth[::step, ::step]), 3)
    return small, K / [[step], [step], [1]], step


def enlarged(small: np.ndarray, step: int, shape: tuple[int, ...]) -> np.ndarray:
    """A map of a `coarse` copy, at the frame's size."""
    return cv2.resize(small, None, fx=step, fy=step, interpolation=cv2.INTER_NEAREST)[: shape[0], : shape[1]]


def surfaces(
    depth: Depth, mask: Bool[np.ndarray, "height width"], jump_mm: float
) -> Int[np.ndarray, "height width"]:
    """A label for each unbroken surface within the mask. The far side of a jump in depth has label 0."""
    nearest = cv2.erode(np.where(mask, depth, np.float32(np.inf)), np.ones((3, 3), np.uint8))
    return cv2.connectedComponents((mask & (depth < nearest + jump_mm)).view(np.uint8), connectivity=8)[1]
