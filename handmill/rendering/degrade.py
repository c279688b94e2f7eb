"""What a camera and a codec do to a picture, and what a crop shows beyond the edge of its frame."""

import cv2
import numpy as np
from jaxtyping import Bool, Float

from handmill.hand.arrays import Picture

_SHAKEN_SHARE, _GREY_SHARE, _COMPRESSED_SHARE = 0.25, 0.06, 0.75


def degrade(bgr: Picture, size_px: int, random: np.random.Generator) -> Picture:
    """A square picture as filmed at a random, mostly lower, resolution, then resized to `size_px`."""
    filmed_px = int(len(bgr) * min(random.uniform(0.25, 1.25), 1))
    bgr = cv2.GaussianBlur(bgr, (0, 0), random.uniform(0.4, 0.65) * len(bgr) / filmed_px)
    bgr = cv2.resize(bgr, (filmed_px, filmed_px))
    if random.random() < _SHAKEN_SHARE:
        bgr = cv2.filter2D(bgr, -1, streak(filmed_px * min(random.exponential(0.015), 0.05), random))
    elif random.random() < 0.3:
        bgr = cv2.addWeighted(bgr, 1.8, cv2.GaussianBlur(bgr, (5, 5), 0), -0.8, 0)
    saturation = 0 if random.random() < _GREY_SHARE else random.uniform(0.55, 1.25)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.11, 0.59, 0.3])
    gains = random.lognormal(0, 0.05, (3, 1)) * (random.uniform(0.3, 1) if random.random() < 0.08 else 1)
    bgr = cv2.transform(bgr, gains * mixing)
    black = random.normal(0, 0.05)
    curve = black + (1 - black) * np.linspace(0, 1, 256) ** random.lognormal(0, 0.2)
    bgr = cv2.LUT(bgr, (255 * curve.clip(0, 1)).astype(np.uint8))
    grain, strength = np.frombuffer(random.bytes(bgr.size), np.uint8), 0.09 * random.random() ** 3
    bgr = cv2.addWeighted(bgr, 1, grain.reshape(bgr.shape), strength, -127.5 * strength)
    if random.random() < _COMPRESSED_SHARE:
        _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(25, 95))])
        bgr = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return cv2.resize(bgr, (size_px, size_px))


def cut_off(
    bgr: Picture, keypoints: Float[np.ndarray, "21 2"], random: np.random.Generator
) -> tuple[Picture, Bool[np.ndarray, " 21"]]:
    """Put a frame's edge near the hand, repeat its pixels beyond it, and say which keypoints are inside."""
    angle = random.uniform(0, 2 * np.pi)
    outward = np.array([np.cos(angle), np.sin(angle)], np.float32)
    reach = keypoints @ outward
    edge = np.float32(reach.max() + np.ptp(reach) * random.uniform(-0.45, 0.2))
    x = np.arange(len(bgr), dtype=np.float32)
    beyond = np.maximum(x * outward[0] + x[:, None] * outward[1] - edge, 0)
    maps = x - beyond * outward[0], x[:, None] - beyond * outward[1]
    return cv2.remap(bgr, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), reach < edge


def streak(reach_px: float, random: np.random.Generator) -> np.ndarray:
    """The kernel of a straight motion."""
    middle, angle = int(reach_px) + 1, random.uniform(0, np.pi)
    path = middle + np.outer(np.linspace(-reach_px, reach_px, 32), [np.cos(angle), np.sin(angle)])
    kernel = np.zeros((2 * middle + 1,) * 2, np.float32)
    np.add.at(kernel, tuple(path.round().astype(int).T), 1 / len(path))
    return kernel
