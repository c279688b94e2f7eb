"""The pose networks: from a frame to its people's arms, at whose ends their hands must be."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float
from scipy.special import expit

from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.palms import anchor_grid
from handmill.detection.builtin.regions import Region, upright_angle
from handmill.hand.arrays import Picture

_DETECTOR_PX, _LANDMARKS_PX = 224, 256
_ANCHORS = np.concatenate([anchor_grid(28, 2), anchor_grid(14, 2), anchor_grid(7, 6)])
_MIN_LOGIT, _SURE_LOGIT, _MAX_PEOPLE = -0.5, 1.0, 4
_BODY_PER_RADIUS, _SAME_NOSE_PER_BODY = 2.5, 0.075
_LEFT_JOINTS = np.array([15, 17, 19])  # the wrist and the outer knuckles; each right one follows its left
_NOSE, _UPPER_BODY, _HIPS, _ABOVE = 0, slice(11, 17), 33, 34
_MIN_VISIBILITY_LOGIT = -2
_HAND_PER_PALM, _MIN_HAND_PER_BODY = 5.4, 0.12


@dataclass(frozen=True)
class Body:
    """A faint face may be a hand."""

    face: Region
    region: Region
    is_faint: bool

    def face_holds(self, points: Float[np.ndarray, "points 2"]) -> bool:
        """Whether the points lie about the middle of a sure face, and span much of it."""
        reach_px = self.face.side_px / 2
        is_central = math.dist(points.mean(axis=0), self.face.centre) < reach_px
        return not self.is_faint and is_central and np.ptp(points, axis=0).max() > reach_px


@dataclass(frozen=True, eq=False)
class Arm:
    """`region` is a rough one, of the arm's hand."""

    is_left: bool
    wrist: Float[np.ndarray, "2"]
    region: Region
    is_faint: bool


@dataclass(frozen=True, eq=False)
class Pose:
    """`joints` are a row of `Bodies`, `arms` may be in view, and `region` is where to look next."""

    nose: Float[np.ndarray, "2"]
    joints: Float[np.ndarray, "6 3"]
    arms: list[Arm]
    region: Region

    def is_same(self, other: "Pose") -> bool:
        """Two crops can settle on one person."""
        return math.dist(self.nose, other.nose) < _SAME_NOSE_PER_BODY * other.region.side_px


def find_bodies(network: Network, bgr: Picture) -> list[Body]:
    """The people whose face shows. A row is the face's box, the hips, and a point above."""
    height, width = bgr.shape[:2]
    window = Region((width - 1) / 2, (height - 1) / 2, max(width, height))
    (boxes,), (logits,) = network(window.crop(bgr, _DETECTOR_PX, cv2.BORDER_CONSTANT)[None])
    rows = np.flatnonzero(logits[:, 0] > _MIN_LOGIT)
    bodies: list[Body] = []
    for row in rows[np.argsort(-logits[rows, 0])]:
        offsets = boxes[row].reshape(6, 2) / _DETECTOR_PX
        face, hips, above = window.to_frame(offsets[[0, 2, 3]] + _ANCHORS[row])
        face_px = offsets[1].max() * window.side_px
        if all(math.dist(face, other.face.centre) > face_px for other in bodies):
            is_faint = logits[row, 0] < _SURE_LOGIT
            bodies.append(Body(Region(face[0], face[1], face_px), _body_region(hips, above), is_faint))
    return bodies[:_MAX_PEOPLE]


def find_poses(network: Network, bgr: Picture, bodies: list[Region]) -> list[Pose]:
    """Of the regions that hold a person."""
    if not bodies:
        return []
    outputs = network(np.stack([body.crop(bgr, _LANDMARKS_PX, cv2.BORDER_CONSTANT) for body in bodies]))
    return [
        _pose(body, values.reshape(-1, 5))
        for body, values, presence in zip(bodies, *outputs, strict=True)
        if presence.item() > 0.5
    ]


def _pose(body: Region, values: Float[np.ndarray, "joints 5"]) -> Pose:
    points, logits, arms = body.to_frame(values[:, :2] / _LANDMARKS_PX), values[:, 3], []
    for is_left in (True, False):
        joints = _LEFT_JOINTS + (not is_left)
        if logits[joints[0]] > _MIN_VISIBILITY_LOGIT:
            wrist, little, index = points[joints]
            knuckle = (2 * index + little) / 3
            side_px = max(_HAND_PER_PALM * math.dist(wrist, knuckle), _MIN_HAND_PER_BODY * body.side_px)
            region = Region(knuckle[0], knuckle[1], side_px, upright_angle(wrist, knuckle))
            arms.append(Arm(is_left, wrist, region, is_faint=logits[joints[0]] < 0))
    upper = np.column_stack([points, expit(logits)])[_UPPER_BODY]
    return Pose(points[_NOSE], upper, arms, _body_region(*points[[_HIPS, _ABOVE]]))


def _body_region(hips: Float[np.ndarray, "2"], above: Float[np.ndarray, "2"]) -> Region:
    return Region(
        hips[0], hips[1], max(_BODY_PER_RADIUS * math.dist(hips, above), 1), upright_angle(hips, above)
    )
