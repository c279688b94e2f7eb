"""What is known of the hands to fit, checked and in one form."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from handmill.errors import UsageError
from handmill.hand.camera import default_intrinsics

HELD = 10.0  # from this confidence on, a joint is a correction

_FEWEST_JOINTS = 6
_THINNEST = 0.02  # the ratio of a hand's width to its length in the picture; below it, the joints are a line
# The joints' root mean square distance from their centre lies within these limits.
_SPREAD_M, _SPREAD_RADIANS = (0.005, 0.2), (3e-4, 1.5)
_SUREST = 1000.0
_LARGEST = 1e9  # anything beyond is no coordinate, and would overflow once squared


@dataclass(frozen=True)
class Hands:
    """`points` are pixels, or metres in a 3D fit. Where `confidence` is zero they mean nothing."""

    points: Float[np.ndarray, "hands 21 axes"]
    confidence: Float[np.ndarray, "hands 21"]
    is_left: Bool[np.ndarray, " hands"]
    K: Float[np.ndarray, "hands 3 3"]
    track_id: Int[np.ndarray, " hands"]
    timestamp: Float[np.ndarray, " hands"]
    depth: Float[np.ndarray, "hands 21"]
    world: Float[np.ndarray, "hands 21 3"]
    spread: Float[np.ndarray, "hands 21 2"]
    visibility: Float[np.ndarray, "hands 21"]
    left_probability: Float[np.ndarray, " hands"]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def in_3d(self) -> bool:
        return self.points.shape[-1] == 3


def read_hands(
    keypoints: ArrayLike | None,
    joints_3d: ArrayLike | None,
    is_left: ArrayLike | None,
    K: ArrayLike | None,
    image_size: ArrayLike | None,
    **optional: ArrayLike | None,
) -> Hands:
    """Check the shapes, without copying the arrays."""
    if (keypoints is None) == (joints_3d is None):
        raise UsageError("give either keypoints (N, 21, 2) or joints_3d (N, 21, 3)")
    if is_left is None:
        raise UsageError("is_left is missing: give one boolean, or one for each hand")
    if keypoints is not None and K is None and image_size is None:
        raise UsageError("keypoints need a camera: give K (3, 3), or image_size (width, height)")
    name, axes = ("keypoints", 2) if joints_3d is None else ("joints_3d", 3)
    points = _numbers(name, keypoints if joints_3d is None else joints_3d)
    points = points.reshape(0, 21, axes) if points.shape == (0,) else points
    if points.shape[1:] != (21, axes):
        raise UsageError(f"{name} must have shape (N, 21, {axes}), not {points.shape}")
    if axes == 3:
        _check_unit(points)
    count = len(points)
    absent: dict[str, ArrayLike] = {"confidence": np.ones(21), "track_id": -1, "timestamp": np.nan}
    absent |= {"depth": np.full(21, np.nan), "world": np.full((21, 3), np.nan)}
    absent |= {
        "spread": np.full((21, 2), np.nan),
        "visibility": np.full(21, np.nan),
        "left_probability": np.nan,
    }
    columns = {
        key: _rows(key, default if (given := optional.get(key)) is None else given, count, np.shape(default))
        for key, default in absent.items()
    }
    if optional.get("confidence") is None and axes == 2:
        columns["confidence"] = np.asarray(points.any(axis=-1))  # OpenPose writes a missing joint as (0, 0)
    sides = _rows("is_left", is_left, count, ())
    if not np.isin(sides, (0, 1)).all():
        raise UsageError("is_left must hold booleans")
    cameras = _cameras(K, image_size, count, may_be_crop=optional.get("timestamp") is None)
    return Hands(points, is_left=sides.astype(bool), K=cameras, **columns)


@np.errstate(all="ignore")
def cleaned(hands: Hands) -> Hands:
    """The hands in float64, with confidence zero and coordinates zero for each missing joint."""
    points, confidence = np.ascontiguousarray(hands.points, float), hands.confidence.astype(float)
    present = (np.vecdot(points, points) < _LARGEST**2) & (confidence > 1e-6) & np.isfinite(confidence)
    return Hands(
        points=np.where(present[..., None], points, 0),
        confidence=np.where(present, np.minimum(confidence, _SUREST), 0),
        is_left=hands.is_left,
        K=hands.K.astype(np.float32).astype(float),
        track_id=hands.track_id,
        timestamp=hands.timestamp.astype(float),
        depth=hands.depth.astype(float),
        world=hands.world.astype(float),
        spread=hands.spread.astype(float),
        visibility=hands.visibility.astype(float).clip(0, 1),
        left_probability=hands.left_probability.astype(float).clip(0, 1),
    )


def can_be_fitted(hands: Hands) -> Bool[np.ndarray, " hands"]:
    """Whether a cleaned hand has a camera, a possible size, and enough joints that do not lie on a line."""
    present = hands.confidence > 0
    count = np.count_nonzero(present, axis=1)
    centred = (hands.points - centre_of(hands.points, present)) * present[..., None]
    scatter = centred.mT @ centred
    extent = np.trace(scatter, axis1=1, axis2=2)
    area = (extent**2 - np.square(scatter).sum(axis=(1, 2))) / 2  # the eigenvalues' pairwise products
    spread, K = np.sqrt(extent / count), hands.K
    aspect = K[:, 1, 1] / K[:, 0, 0]
    has_camera = (np.abs(K) < _LARGEST).all(axis=(1, 2)) & (K[:, 0, 0] > 0) & (aspect > 0.1) & (aspect < 10)
    has_camera &= ~_is_transposed(K)
    if hands.in_3d:
        possible = (
            (spread > _SPREAD_M[0]) & (spread < _SPREAD_M[1]) & (has_camera | np.isnan(K).all(axis=(1, 2)))
        )
    else:
        possible = (
            has_camera
            & (spread > _SPREAD_RADIANS[0] * K[:, 0, 0])
            & (spread < _SPREAD_RADIANS[1] * K[:, 0, 0])
        )
    return possible & (count >= _FEWEST_JOINTS) & (area > (_THINNEST * extent) ** 2)


def centre_of(
    points: Float[np.ndarray, "hands 21 axes"], present: Bool[np.ndarray, "hands 21"]
) -> Float[np.ndarray, "hands 1 axes"]:
    return (present / np.count_nonzero(present, axis=1, keepdims=True))[:, None] @ points


def _check_unit(joints: Float[np.ndarray, "hands 21 3"]) -> None:
    lengths = np.abs(joints[:, 9].astype(float) - joints[:, 0]).max(axis=-1)
    lengths = lengths[np.isfinite(lengths) & (lengths > 0)]
    if len(lengths) and lengths.min() > 1:
        raise UsageError(f"joints_3d must be in metres, but the palms are over {lengths.min():.0f} long")


def _is_transposed(K: Float[np.ndarray, "hands 3 3"]) -> Bool[np.ndarray, " hands"]:
    return np.asarray((np.abs(K[:, 2] - [0, 0, 1]) > 1e-6).any(axis=1))


def _cameras(
    K: ArrayLike | None, image_size: ArrayLike | None, count: int, may_be_crop: bool
) -> Float[np.ndarray, "hands 3 3"]:
    if K is not None:
        cameras = _rows("K", K, count, (3, 3))
        if count and cameras[0, 2, :2].any() and _is_transposed(cameras).all():
            raise UsageError("K's last row must be (0, 0, 1): is it transposed?")
        return cameras
    if image_size is None:
        return np.broadcast_to(np.nan, (count, 3, 3))
    sizes, size_of = np.unique(_rows("image_size", image_size, count, (2,)), axis=0, return_inverse=True)
    if not (sizes > 0).all():
        raise UsageError("image_size must be a positive (width, height)")
    cameras = np.array([default_intrinsics(width, height, may_be_crop) for width, height in sizes.tolist()])
    return cameras.reshape(-1, 3, 3)[size_of]


def _rows(name: str, values: ArrayLike, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """One value for all hands, or one for each."""
    array = _numbers(name, values)
    if array.shape == (0,) and not count:
        return array.reshape(0, *shape)
    if array.shape not in (shape, (count, *shape)):
        raise UsageError(f"{name} must have shape {(count, *shape)}, not {array.shape}")
    return np.broadcast_to(array, (count, *shape))


def _numbers(name: str, values: ArrayLike | None) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError(f"{name} has rows of different lengths") from None
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must hold numbers, not {array.dtype}")
    return array
