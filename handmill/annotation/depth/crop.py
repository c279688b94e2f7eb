"""The cube around the hand, as a small depth map with its own camera."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, UInt8, UInt16

from handmill.annotation.depth.planes import Plane, fit_plane
from handmill.annotation.depth.points import Camera, Point, surfaces, unproject
from handmill.annotation.depth.sensor import Sensor
from handmill.annotation.depth.sequence import Depth
from handmill.hand.camera import project

CUBE_MM = 300
CROP_PX = 160
MM_PER_PX = CUBE_MM / CROP_PX

# A stored pixel is one of these three, or else the depth behind the cube's front in steps: counted from
# `_FIRST_STEP` for the hand, and from `_FIRST_OTHER` for anything else in the cube.
_HOLE, _BLOCKED, _EMPTY = 0, 1, 2
_FIRST_STEP, _FIRST_OTHER, _STEP_MM = 3, 2048, 0.25
_JUMP_MM = 30  # neighbouring pixels that differ by more lie on different surfaces
_WIDEST_ARM_MM, _BODY_SHARE = 130, 0.1
_ARM_MM, _FEWEST_ON_ARM = 130, 8  # no finger reaches this far from the centre
_RAMP_MM = 12  # across three pixels, a slope of about 70 degrees
_SUPPORT_SHARE = 0.2

Codes = UInt16[np.ndarray, "160 160"]
Map = Float32[np.ndarray, "160 160"]

_BLOCK = np.ones((3, 3), np.uint8)
_HOLE_REACH = np.ones(
    (7, 7), np.uint8
)  # holes this near to the hand may be hand; those beyond are background
_SAMPLED = np.add.outer(3 * np.arange(CROP_PX), np.arange(CROP_PX)) % 8 == 0


def mirror(is_left: bool) -> Float[np.ndarray, "3"]:
    """The factors between camera space and the solvers' space."""
    return np.array([-1.0 if is_left else 1.0, 1, 1])


def crop_from_frame(centre: Point, K: Camera) -> Float[np.ndarray, "3 3"]:
    """The map from frame pixels to crop pixels."""
    scale = centre[2] / MM_PER_PX / np.abs(K.diagonal()[:2])
    shift = (CROP_PX - 1) / 2 - scale * project(centre[None], K)[0]
    return np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])


def cut(depth: Depth, centre: Point, K: Camera) -> Codes:
    """The cube, with the hand's small holes filled. Negative depths are background, and never the hand."""
    affine, size = crop_from_frame(centre, K)[:2], (CROP_PX, CROP_PX)
    signed = cv2.warpAffine(depth, affine, size, flags=cv2.INTER_NEAREST, borderValue=(-1,))
    z, front = np.abs(signed), np.float32(centre[2] - CUBE_MM / 2)
    in_cube = (z > max(float(front), 1)) & (z < front + CUBE_MM)
    is_hole = z == 0
    z, is_hand = _filled(z, _without_others(z, in_cube & (signed > 0)), is_hole)
    steps = np.round((z - front) / _STEP_MM)
    return np.select(
        [is_hand, in_cube, is_hole, z < centre[2]],
        [_FIRST_STEP + steps, _FIRST_OTHER + steps, _HOLE, _BLOCKED],
        _EMPTY,
    ).astype(np.uint16)


def _without_others(z: Map, in_cube: np.ndarray) -> np.ndarray:
    """A surface that runs out of the crop is the arm only if it is narrow there and reaches the middle."""
    labels = surfaces(z, in_cube, _JUMP_MM)
    middle = slice(CROP_PX // 3, -CROP_PX // 3)
    nearness = np.clip(z[middle, middle][in_cube[middle, middle]].min(initial=1e9) + 100 - z, 0, 100)
    votes = np.bincount(labels[middle, middle].ravel(), nearness[middle, middle].ravel(), labels.max() + 1)
    votes[0] = 0
    contact_px = np.bincount(np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]], minlength=len(votes))
    is_other = (contact_px > _WIDEST_ARM_MM / MM_PER_PX) | ((contact_px > 0) & (votes == 0))
    is_other[[0, votes.argmax()]] = False
    others = is_other[labels]
    if others.sum() > _BODY_SHARE * z.size:  # a body or a table, which also shows between the fingers
        others |= (labels != votes.argmax()) & (np.abs(z - np.median(z[others])) < _JUMP_MM)
    is_kept = in_cube & ~others & ~((labels == 0) & cv2.dilate(others.view(np.uint8), _BLOCK).view(bool))
    return _joined_to(is_kept & (labels == votes.argmax()), is_kept)


def _joined_to(main: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fingers touch the hand in the picture, or nearly. Things that lie apart from it do not."""
    islands = cv2.connectedComponents(cv2.dilate(mask.view(np.uint8), _HOLE_REACH))[1]
    return np.asarray(mask & (islands == islands[main].max(initial=0)))


def _filled(z: Map, is_hand: np.ndarray, is_hole: np.ndarray) -> tuple[Map, np.ndarray]:
    """Fill the holes that the hand surrounds, with the mean of their neighbours."""
    share, total = (cv2.blur(np.where(is_hand, each, np.float32(0)), (5, 5)) for each in (np.float32(1), z))
    gaps = is_hole & (share > 0.7)
    return np.divide(total, share, out=z.copy(), where=gaps), is_hand | gaps


@dataclass(frozen=True, eq=False)
class Crop:
    """`frame_camera` is the sensor's. Everything else is in the solvers' space, mirrored for a left hand.

    `held` are points of an object that the hand is known to hold, about the wrist and along the palm's axes.
    """

    codes: Codes
    centre: Point
    frame_camera: Camera
    is_left: bool
    sensor: Sensor = Sensor()  # noqa: RUF009
    held: Float[np.ndarray, "points 3"] = field(default_factory=lambda: np.empty((0, 3)))

    @cached_property
    def from_frame(self) -> Float[np.ndarray, "3 3"]:
        return crop_from_frame(self.centre, self.frame_camera)

    @cached_property
    def K(self) -> Camera:
        return np.asarray(self.from_frame @ self.frame_camera * mirror(self.is_left))

    @cached_property
    def is_hand(self) -> Bool[np.ndarray, "160 160"]:
        return (self.codes >= _FIRST_STEP) & (self.codes < _FIRST_OTHER)

    @cached_property
    def depth(self) -> Map:
        """The hand's surface, and infinity elsewhere."""
        return self._decoded(self.is_hand, _FIRST_STEP) - np.float32(self.sensor.offset_mm)

    @cached_property
    def surroundings(self) -> Map:
        """The other surfaces in the cube, and infinity elsewhere."""
        return self._decoded(self.codes >= _FIRST_OTHER, _FIRST_OTHER)

    @cached_property
    def support(self) -> Plane | None:
        """The table or wall that fills much of the crop behind the hand, and that no finger can enter."""
        points = self._points(self.surroundings, _SAMPLED)
        if len(points) < (enough := _SUPPORT_SHARE * _SAMPLED.sum()):
            return None
        plane = fit_plane(points)
        is_wide = np.count_nonzero(np.abs(plane.heights_mm(points)) < plane.tolerance_mm) > enough
        return plane if is_wide and np.mean(plane.heights_mm(self.cloud.T) > 0) > 0.95 else None

    @cached_property
    def nearest(self) -> Map:
        """The least depth around each pixel: the space in front of it is certainly empty."""
        return _least_around(self.depth)

    @cached_property
    def off_hand_px(self) -> Map:
        """The distance to the nearest pixel that is hand, or could hide one."""
        is_close = cv2.dilate(self.is_hand.view(np.uint8), _HOLE_REACH).view(bool)
        is_empty = (self.codes == _EMPTY) | (self.codes >= _FIRST_OTHER) | ((self.codes == _HOLE) & ~is_close)
        return np.minimum(cv2.distanceTransform(is_empty.view(np.uint8), cv2.DIST_L2, 5), CROP_PX)

    @cached_property
    def cloud(self) -> Float32[np.ndarray, "3 points"]:
        """An even sample of the surface."""
        return np.ascontiguousarray(self._points(self.depth, _SAMPLED & ~self._is_smeared()).T, np.float32)

    @cached_property
    def arm_end(self) -> Point | None:
        """Where the forearm runs out of the cube, if it shows there."""
        far = self.cloud.T[
            np.linalg.norm(self.cloud.T - self.centre * mirror(self.is_left), axis=1) > _ARM_MM
        ]
        return np.median(far, axis=0).astype(float) if len(far) >= _FEWEST_ON_ARM else None

    @cached_property
    def grey(self) -> UInt8[np.ndarray, "160 160"]:
        """Near is bright, and the background is black."""
        return np.where(self.is_hand, 255 - self.codes // 5, 0).astype(np.uint8)

    def surface_at(self, pixels: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, " points"]:
        """The depth at pixels, or beside them if they fall on a hole or just miss; else infinity."""
        exact = sample(self.depth, pixels)
        return np.where(np.isfinite(exact), exact, sample(self._widened, pixels))

    def surface_range(self, pixels: Float[np.ndarray, "points 2"]) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest depth around pixels, each infinite where the hand is not near."""
        return sample(self._widened, pixels), sample(self._furthest, pixels)

    def _is_smeared(self) -> Bool[np.ndarray, "160 160"]:
        """A camera that blurs draws a ramp from the hand's outline down to what lies behind it."""
        if self.sensor.trust == 1:
            return np.zeros_like(self.is_hand)
        is_steep = self._furthest > self.nearest + _RAMP_MM
        return is_steep if np.count_nonzero(self.is_hand & _SAMPLED & ~is_steep) else np.zeros_like(is_steep)

    def _decoded(self, mask: np.ndarray, first: int) -> Map:
        front = np.float32(self.centre[2] - CUBE_MM / 2 - first * _STEP_MM)
        return np.where(mask, self.codes * np.float32(_STEP_MM) + front, np.float32(np.inf))

    def _points(self, depth: Map, mask: np.ndarray) -> Float[np.ndarray, "points 3"]:
        rows, columns = np.divmod(np.flatnonzero(mask & (depth < np.inf)), CROP_PX)
        return unproject(np.column_stack([columns, rows]), depth[rows, columns], self.K)

    @cached_property
    def _furthest(self) -> Map:
        furthest = cv2.dilate(np.where(self.is_hand, self.depth, np.float32(0)), _BLOCK)
        return np.where(furthest > 0, furthest, np.float32(np.inf))

    @cached_property
    def _widened(self) -> Map:
        return _least_around(self.nearest)


def _least_around(values: Map) -> Map:
    # The default border would turn infinity into the greatest finite number.
    return np.asarray(cv2.erode(values, _BLOCK, borderType=cv2.BORDER_REPLICATE))


def sample(values: np.ndarray, pixels: Float[np.ndarray, "points 2"]) -> np.ndarray:
    """The values at the nearest pixels of a crop."""
    columns, rows = np.rint(pixels).clip(0, CROP_PX - 1).astype(int).T
    return np.asarray(values[rows, columns])
