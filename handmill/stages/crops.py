"""The square crop that is stored with each hand."""

import cv2
import numpy as np
from jaxtyping import Float

from handmill.hand.affine import Affine
from handmill.hand.arrays import Picture

CROP_PX = 256
# The crop's side over the keypoints' extent: room to shift, scale and turn a tighter training crop.
MARGIN = 2.0
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 90)


def crop_around(points: Float[np.ndarray, "points 2"], bgr: Picture) -> Affine:
    """The map from frame to crop pixels, for a square of whole pixels around the points."""
    low, high = points.min(axis=0), points.max(axis=0)
    side = int(np.clip(np.ceil((high - low).max() * MARGIN), 16, 2 * max(bgr.shape)))
    corner = np.round((low + high - side + 1) / 2)
    scale = CROP_PX / side
    return np.column_stack([np.eye(2) * scale, (0.5 - corner) * scale - 0.5]).astype(np.float32)


def cut(bgr: Picture, crop: Affine) -> Picture:
    """The crop's pixels, black where it leaves the frame. `crop` scales and shifts, and does not turn."""
    crop = crop.copy()
    while crop.diagonal().max() < 0.7:  # bilinear sampling would alias, so halve the region first
        left, top = np.maximum(np.floor(-crop[:, 2] / crop.diagonal()).astype(int) - 2, 0)
        width, height = np.ceil(CROP_PX / crop.diagonal()).astype(int) + 6
        region = bgr[top : top + height, left : left + width]
        if min(region.shape[:2]) < 2:
            break
        bgr = cv2.resize(region, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        crop[:, 2] += crop.diagonal() * (left + 0.5, top + 0.5)
        crop[:, :2] *= 2
    return cv2.warpAffine(bgr, crop, (CROP_PX, CROP_PX), flags=cv2.INTER_LINEAR)


def encode(bgr: Picture) -> bytes:
    return cv2.imencode(".jpg", bgr, _JPEG)[1].tobytes()


def decode(jpeg: bytes) -> Picture:
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR))
