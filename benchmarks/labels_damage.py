"""Seeded copies of labelled photos, in which the hand is blurred, shrunken or partly hidden."""

from dataclasses import replace

import cv2
import numpy as np
from labels_sets import Source


def blurred(photo: Source, size_px: float, random: np.random.Generator) -> Source:
    """As if the hand moved by 8 to 35% of its size during the exposure."""
    length = int(size_px * random.uniform(0.08, 0.35)) | 1
    streak = np.zeros((length, length), np.float32)
    streak[length // 2] = 1
    turn = cv2.getRotationMatrix2D((length // 2, length // 2), random.uniform(0, 180), 1)
    streak = cv2.warpAffine(streak, turn, streak.shape)
    return replace(photo, edit=lambda bgr: cv2.filter2D(bgr, -1, streak / streak.sum()))


def shrunken(photo: Source, size_px: float, random: np.random.Generator) -> Source:
    """The hand 32 to 64 pixels across, in a JPEG."""
    scale = min(random.uniform(32, 64) / size_px, 1)

    def edit(bgr: np.ndarray) -> np.ndarray:
        small = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return cv2.imdecode(cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 75))[1], cv2.IMREAD_COLOR)

    (label,) = photo.labels
    box, keypoints = ((points + 0.5) * scale - 0.5 for points in (label.box, label.keypoints))
    return replace(photo, edit=edit, labels=[replace(label, box=box, keypoints=keypoints)])


def occluded(photo: Source, size_px: float, random: np.random.Generator) -> Source:
    """A mottled ellipse, 25 to 80% of the hand across, over one of its joints."""
    centre = random.choice(photo.labels[0].keypoints)
    ellipse = (tuple(centre), tuple(size_px * random.uniform(0.25, 0.8, 2)), random.uniform(0, 180))
    colours = (random.uniform(0, 255, 3) + random.normal(0, 25, (24, 24, 3))).clip(0, 255).astype(np.uint8)

    def edit(bgr: np.ndarray) -> np.ndarray:
        mask = cv2.ellipse(np.zeros(bgr.shape[:2], np.uint8), ellipse, 1, cv2.FILLED)
        return np.where(mask[..., None], cv2.resize(colours, mask.shape[::-1]), bgr)

    return replace(photo, edit=edit)


DAMAGES = {damage.__name__: damage for damage in (blurred, shrunken, occluded)}


def damaged(name: str, photos: list[Source]) -> list[Source]:
    """A copy of each photo, which shows one hand."""
    return [
        DAMAGES[name](photo, np.ptp(photo.labels[0].box, axis=0).max(), np.random.default_rng(seed))
        for seed, photo in enumerate(photos)
    ]
