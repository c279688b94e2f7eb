"""From a stored crop to the picture that the network sees, with the map that takes its labels along."""

import cv2
import numpy as np
from jaxtyping import UInt8

from handmill.errors import UsageError
from handmill.hand.affine import Affine, compose, scale_of
from handmill.hand.arrays import Picture
from handmill.stages.crops import CROP_PX, MARGIN

VIEW_MARGIN = 1.4  # a view's side over the keypoints' extent
_MAX_TURN_DEGREES = 90
_MAX_ZOOM = 1.18
_MAX_SHIFT = 0.06  # of the view's side
_LUMA = np.array([0.299, 0.587, 0.114])


def view_map(size_px: int, mirror: bool, random: np.random.Generator | None = None) -> Affine:
    """From a stored crop's pixels to a view's. With `random`, the view is turned, zoomed and shifted."""
    scale, turn, shift = size_px / CROP_PX * MARGIN / VIEW_MARGIN, 0.0, np.zeros(2)
    if random:
        scale *= _MAX_ZOOM ** random.uniform(-1, 1)
        turn = np.radians(_MAX_TURN_DEGREES * random.uniform(-1, 1))
        shift = size_px * _MAX_SHIFT * random.uniform(-1, 1, 2)
    cosine, sine = np.cos(turn), np.sin(turn)
    linear = scale * np.array([[cosine, -sine], [sine, cosine]]) * (-1 if mirror else 1, 1)
    return np.column_stack([linear, (size_px - 1) / 2 + shift - linear.sum(axis=1) * (CROP_PX - 1) / 2])


def cut_view(jpeg: bytes, view_from_crop: Affine, size_px: int) -> Picture:
    """The view, in RGB."""
    flags = cv2.IMREAD_COLOR
    if scale_of(view_from_crop) < 0.7:  # bilinear sampling would alias, and JPEG halves for less than nothing
        flags = cv2.IMREAD_REDUCED_COLOR_2
        view_from_crop = compose(view_from_crop, np.array([[2, 0, 0.5], [0, 2, 0.5]]))
    bgr = cv2.warpAffine(decoded(jpeg, flags), view_from_crop, (size_px, size_px))
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def decoded(jpeg: bytes, flags: int = cv2.IMREAD_COLOR) -> Picture:
    if (bgr := cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)) is None:
        raise UsageError("a sample's picture is damaged; `handmill verify` names the shard")
    return np.asarray(bgr)


def disturb(rgb: Picture, random: np.random.Generator) -> Picture:
    """Other light and colours, and at times a blur or a patch in the way. No label moves."""
    saturation = random.uniform(0.2, 1.5)
    mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA + random.normal(0, 0.06, (3, 3))
    rgb = cv2.LUT(cv2.transform(rgb, mixing), _tone_curve(random))
    size_px = len(rgb)
    if random.random() < 0.3:
        rgb = cv2.GaussianBlur(rgb, (5, 5), size_px * random.uniform(0.004, 0.014))
    if random.random() < 0.3:
        left, top = random.integers(0, size_px, 2)
        width, height = random.integers(size_px // 8, size_px // 3, 2)
        rgb[top : top + height, left : left + width] = random.integers(0, 256, 3)
    return rgb


def _tone_curve(random: np.random.Generator) -> UInt8[np.ndarray, "256"]:
    gamma, gain, lift = 1.7 ** random.uniform(-1, 1), 1.35 ** random.uniform(-1, 1), random.uniform(-20, 20)
    return (255 * gain * (np.arange(256) / 255) ** gamma + lift).clip(0, 255).astype(np.uint8)
