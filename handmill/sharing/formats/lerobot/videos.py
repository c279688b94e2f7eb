"""The episodes of each sequence as one video, at the one rate and size that a LeRobot dataset has."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from handmill.hand.arrays import Picture
from handmill.media.encoding import write_video
from handmill.sharing.motion import Copy
from handmill.sharing.timeline import steady_fps, times_of
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord
from handmill.storage.sequences import Sequence

_KEYFRAME_EVERY = 2  # as LeRobot records, since training reads single frames at random
_SAMPLED_PIXELS = 16


@dataclass(frozen=True)
class VideoFormat:
    fps: int
    width: int
    height: int

    @classmethod
    def commonest(cls, sequences: Iterable[Sequence]) -> Self:
        """The whole rate and the even size that most frames have."""
        rates, sizes = Counter[int](), Counter[tuple[int, int]]()
        for sequence in sequences:
            source = sequence.source
            rates[max(round(steady_fps(times_of(sequence), source.fps)), 1)] += sequence.frames
            sizes[source.width + source.width % 2, source.height + source.height % 2] += sequence.frames
        return cls(rates.most_common(1)[0][0], *sizes.most_common(1)[0][0])

    def from_frame(self, source: SourceRecord) -> Float[np.ndarray, "3 3"]:
        """The map from the source's pixels to the video's."""
        corner, size = self._place(source)
        scale = size / (source.width, source.height)
        return np.vstack([np.c_[np.diag(scale), corner + (scale - 1) / 2], [0, 0, 1]])

    def fitted(self, bgr: Picture, source: SourceRecord) -> Picture:
        """A frame of any copy of the source, whole, and between bars if its shape differs."""
        (left, top), (width, height) = self._place(source)
        if bgr.shape[:2] != (height, width):
            bgr = cv2.resize(bgr, (width, height), interpolation=cv2.INTER_AREA)
        bars = (top, self.height - height - top, left, self.width - width - left)
        return cv2.copyMakeBorder(bgr, *bars, cv2.BORDER_CONSTANT) if any(bars) else bgr

    def _place(self, source: SourceRecord) -> tuple[np.ndarray, np.ndarray]:
        own, whole = np.array([source.width, source.height]), np.array([self.width, self.height])
        size = np.round(own * (whole / own).min()).astype(int).clip(1)
        return (whole - size) // 2, size


def write_clip(
    out: Folder, name: str, video: VideoFormat, source: SourceRecord, copy: Copy, times_s: np.ndarray
) -> UInt8[np.ndarray, "frames pixels 3"]:
    """Write the frames at the source's times, and return a few RGB pixels of each, for the statistics."""
    pixels, random = np.empty((len(times_s), _SAMPLED_PIXELS, 3), np.uint8), np.random.default_rng(0)

    def pictures() -> Iterator[Picture]:
        for sample, bgr in zip(pixels, copy.footage.pictures_at(times_s + copy.delay_s), strict=True):
            bgr = video.fitted(bgr, source)
            y, x = random.integers((video.height, video.width), size=(_SAMPLED_PIXELS, 2)).T
            sample[:] = bgr[y, x, ::-1]
            yield bgr

    with out.scratch() as scratch:
        write_video(path := scratch / "clip.mp4", pictures(), video.fps, _KEYFRAME_EVERY)
        out.copy_in(name, path)
    return pixels
