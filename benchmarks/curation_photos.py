"""The labelled photos, with seeded copies in which the hand is blurred, shrunken or partly hidden."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from handmill.media.photos import read_photo

_MIN_LABELLED_JOINTS = 10
_MAX_OVERLAP_ERROR = 0.6


@dataclass(frozen=True)
class Example:
    """One labelled hand. `number` is its row in labels.json, and `keypoints` are NaN where unlabelled.

    `neighbours` are the keypoints of the photo's other labelled hands.
    """

    number: int
    source: str
    side: str
    keypoints: np.ndarray
    neighbours: np.ndarray
    bgr: np.ndarray
    copy: str = "original"

    @property
    def size_px(self) -> float:
        return float((np.nanmax(self.keypoints, axis=0) - np.nanmin(self.keypoints, axis=0)).max())

    def errors(self, keypoints: np.ndarray) -> np.ndarray:
        """Each joint's distance from its label, in hand sizes."""
        return np.linalg.norm(keypoints - self.keypoints, axis=-1) / self.size_px

    def is_shown_by(self, keypoints: np.ndarray) -> bool:
        """Whether a detection overlaps this hand, and lies no nearer to another labelled one."""
        own = np.nanmean(self.errors(keypoints))
        others = np.nanmean(np.linalg.norm(keypoints - self.neighbours, axis=-1), axis=-1) / self.size_px
        return bool(own < _MAX_OVERLAP_ERROR and (own <= others).all())


def blurred(example: Example, random: np.random.Generator) -> Example:
    """As if the hand moved by 8 to 35% of its size during the exposure."""
    length = int(example.size_px * random.uniform(0.08, 0.35)) | 1
    streak = np.zeros((length, length), np.float32)
    streak[length // 2] = 1
    turn = cv2.getRotationMatrix2D((length // 2, length // 2), random.uniform(0, 180), 1)
    streak = cv2.warpAffine(streak, turn, streak.shape)
    return replace(example, bgr=cv2.filter2D(example.bgr, -1, streak / streak.sum()))


def shrunken(example: Example, random: np.random.Generator) -> Example:
    """The hand 16 to 64 pixels across, in a JPEG."""
    scale = min(random.uniform(16, 64) / example.size_px, 1)
    small = cv2.resize(example.bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 75))[1]
    keypoints, neighbours = (
        (points + 0.5) * scale - 0.5 for points in (example.keypoints, example.neighbours)
    )
    return replace(
        example, bgr=cv2.imdecode(jpeg, cv2.IMREAD_COLOR), keypoints=keypoints, neighbours=neighbours
    )


def occluded(example: Example, random: np.random.Generator) -> Example:
    """A mottled ellipse, 25 to 80% of the hand across, over one of its joints."""
    centre = random.choice(example.keypoints[np.isfinite(example.keypoints[:, 0])])
    ellipse = (tuple(centre), tuple(example.size_px * random.uniform(0.25, 0.8, 2)), random.uniform(0, 180))
    mask = cv2.ellipse(np.zeros(example.bgr.shape[:2], np.uint8), ellipse, 1, cv2.FILLED)
    colours = (random.uniform(0, 255, 3) + random.normal(0, 25, (24, 24, 3))).clip(0, 255).astype(np.uint8)
    return replace(example, bgr=np.where(mask[..., None], cv2.resize(colours, mask.shape[::-1]), example.bgr))


DAMAGES: tuple[Callable[[Example, np.random.Generator], Example], ...] = (blurred, shrunken, occluded)


def originals(photos: Path) -> Iterator[Example]:
    labels = json.loads((photos / "labels.json").read_text())
    points = np.array([label["keypoints"] for label in labels], float)
    keypoints = np.where(points[..., 2:] > 0, points[..., :2], np.nan)
    usable = np.flatnonzero(np.count_nonzero(points[..., 2], axis=1) >= _MIN_LABELLED_JOINTS)
    for number in usable.tolist():
        label = labels[number]
        neighbours = keypoints[
            [row for row in usable if row != number and labels[row]["image"] == label["image"]]
        ]
        bgr = read_photo(photos / label["image"]).bgr
        yield Example(number, label["source"], label["side"], keypoints[number], neighbours, bgr)


def with_copies(example: Example) -> list[Example]:
    random = np.random.default_rng(example.number)
    return [example, *(replace(damage(example, random), copy=damage.__name__) for damage in DAMAGES)]
