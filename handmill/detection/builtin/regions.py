"""Turned squares of a frame, which is all that the networks ever see."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from handmill.hand.arrays import Picture


@dataclass(frozen=True)
class Region:
    """A square about the pixel (x, y), turned clockwise by `angle` radians, and perhaps seen in a mirror."""

    x: float
    y: float
    side_px: float
    angle: float = 0.0
    mirrored: bool = False

    @cached_property
    def centre(self) -> Float[np.ndarray, "2"]:
        return np.array([self.x, self.y])

    @cached_property
    def axes(self) -> Float[np.ndarray, "2 2"]:
        """The crop's right and down directions in the frame, as rows."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[-cos, -sin] if self.mirrored else [cos, sin], [-sin, cos]])

    def to_frame(self, points: Float[np.ndarray, "*points 2"]) -> Float[np.ndarray, "*points 2"]:
        """Frame pixels of points that run from 0 to 1 between the crop's outer edges."""
        return (points - 0.5) @ self.axes * self.side_px + self.centre

    def crop(self, bgr: Picture, size_px: int, border: int) -> UInt8[np.ndarray, "size size 3"]:
        frame_from_crop = np.empty((2, 3))
        frame_from_crop[:, :2] = self.axes.T * (self.side_px / size_px)
        frame_from_crop[:, 2] = self.to_frame(np.array([0.5 / size_px] * 2))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(bgr, frame_from_crop, (size_px, size_px), flags=flags, borderMode=border)


def upright_angle(wrist: Float[np.ndarray, "2"], knuckle: Float[np.ndarray, "2"]) -> float:
    """The angle of the region in whose crop the knuckle stands straight above the wrist."""
    return math.atan2(knuckle[0] - wrist[0], wrist[1] - knuckle[1])
