"""64 numbers that recognise a hand in one frame, and from which no picture can be made.

They are fixed random sums over the fine detail along the hand's bones. Such sums keep distances: like
pictures give close numbers, whatever their size, brightness and contrast. Published labels hold these
numbers, so nothing here may change without a new format version.
"""

import hashlib
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import pyarrow as pa
from jaxtyping import Float, Float32

from handmill.hand.affine import Affine, moved
from handmill.hand.arrays import Picture
from handmill.hand.skeleton import BONES
from handmill.stages import crops
from handmill.storage.schema import to_numpy

LENGTH = 64
COLUMN = pa.field("fingerprint", pa.list_(pa.float32(), LENGTH))

_SIDE = 64
_CELL_PX = crops.CROP_PX / _SIDE
_FINE, _COARSE = 1.1, 3.5  # the blurs, in cells, between which detail is taken
_LEAST_DETAIL = 4.0  # keeps the noise in a featureless crop from being scaled up

Grid = Float32[np.ndarray, "64 64"]


@dataclass(frozen=True)
class Fingerprint:
    """`slopes` is how `values` change as the picture moves by one crop pixel, in x and in y."""

    values: Float32[np.ndarray, " length"]
    slopes: Float32[np.ndarray, "2 length"]


def hand_mask(joints_2d: Float[np.ndarray, "21 2"], crop: Affine) -> Grid:
    cells = np.clip((moved(joints_2d, crop) + 0.5) / _CELL_PX - 0.5, -1e4, 1e4)
    mask = np.zeros((_SIDE, _SIDE), np.uint8)
    cv2.polylines(mask, list(np.round(cells[BONES]).astype(np.int32)), False, (1,), thickness=4)
    return np.asarray(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1))


def fingerprint(picture: Picture, mask: Grid) -> Fingerprint:
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY).astype(np.float32)
    cells = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(cells, (0, 0), _FINE) - cv2.GaussianBlur(cells, (0, 0), _COARSE)
    down, across = np.gradient(detail, _CELL_PX)
    layers = (np.stack([detail, across, down]) * mask).reshape(3, -1)
    sums = np.einsum("lc,sc->ls", layers, _signs()) / np.float32(np.hypot(cv2.norm(layers[0]), _LEAST_DETAIL))
    return Fingerprint(sums[0], sums[1:])


def with_fingerprints(samples: pa.Table) -> pa.Table:
    """The samples with a fingerprint of each crop, unless they have one already."""
    if COLUMN.name in samples.column_names:
        return samples
    columns = zip(*(to_numpy(samples, name) for name in ("image", "joints_2d", "crop")), strict=True)
    values = [
        fingerprint(crops.decode(jpeg), hand_mask(joints, crop)).values for jpeg, joints, crop in columns
    ]
    return samples.append_column(COLUMN, pa.array(values, COLUMN.type))


@cache
def _signs() -> Float32[np.ndarray, "length cells"]:
    """From a hash, since NumPy's random numbers may change between its versions."""
    bits = hashlib.shake_128(b"handmill fingerprint").digest(LENGTH * _SIDE * _SIDE // 8)
    signs = np.unpackbits(np.frombuffer(bits, np.uint8)).astype(np.float32) * 2 - 1
    return np.asarray(signs.reshape(LENGTH, -1) / np.float32(LENGTH**0.5))
