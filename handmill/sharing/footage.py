"""A video or photo as it is today, and labels brought to its size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float64, Int64

from handmill.errors import PermanentError
from handmill.hand.arrays import Picture
from handmill.media.frame import Frame
from handmill.media.photos import read_photo
from handmill.media.probing import probe
from handmill.media.sources import content_digest
from handmill.media.video import read_frames
from handmill.storage.schema import to_numpy, to_table
from handmill.threads import FEW_CORES

_LATE_FRAMES = 2  # as many as a change of rate may cut off


@dataclass(frozen=True)
class Footage:
    """`frames` reads those at the given ascending indices. A photo is one frame, with no rate or length."""

    path: Path
    digest: str
    width: int
    height: int
    fps: float
    duration_s: float
    timestamps: Float64[np.ndarray, " frames"]
    frames: Callable[[Iterable[int]], Iterator[Frame]]

    @classmethod
    def open(cls, path: Path, is_photo: bool, folder_fps: float | None = None) -> "Footage":
        if is_photo:
            photo = read_photo(path)
            height, width = photo.bgr.shape[:2]
            return cls(path, content_digest(path), width, height, 0, 0, np.zeros(1), lambda _: iter([photo]))
        video = probe(path, folder_fps)
        facts = (video.width, video.height, video.fps, video.duration_s, video.timestamps)
        return cls(path, content_digest(path), *facts, partial(read_frames, video, threads=FEW_CORES))

    def pictures_at(self, times_s: np.ndarray) -> Iterator[Picture]:
        """The nearest frame to each of the ascending times. It raises where the video is damaged or over."""
        is_covered = times_s <= self.duration_s + _LATE_FRAMES / self.fps
        wanted, repeats = np.unique(nearest(self.timestamps, times_s[is_covered]), return_counts=True)
        for frame, count in zip(self.frames(wanted), repeats, strict=True):
            yield from [frame.bgr] * count
        if not is_covered.all():
            raise PermanentError(f"the video ends early, after {self.duration_s:.1f} s")


def nearest(times_s: np.ndarray, wanted_s: np.ndarray) -> Int64[np.ndarray, " wanted"]:
    """For each wanted time, the place of the nearest among the ascending `times_s`."""
    return np.asarray(np.searchsorted((times_s[:-1] + times_s[1:]) / 2, wanted_s))


def resizing(rows: pa.Table, width: int, height: int) -> Float64[np.ndarray, "3 3"]:
    """The map from the pixels of one source's rows to those of its frames at another size."""
    scale = np.array([width / rows["width"][0].as_py(), height / rows["height"][0].as_py()])
    shift = (scale - 1) / 2  # the frame's corner stays in place, and it lies at (-0.5, -0.5)
    return np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])


def resized(samples: pa.Table, width: int, height: int) -> pa.Table:
    """The labels of one source, for its frames at another size. Hands and crops stay what they were."""
    new_from_old = resizing(samples, width, height)
    scale, shift = new_from_old.diagonal()[:2], new_from_old[:2, 2]
    if (scale == 1).all():
        return samples
    keypoints, is_seen = to_numpy(samples, "keypoints"), to_numpy(samples, "confidence")[..., None] > 0
    columns = {
        "width": np.full(len(samples), width),
        "height": np.full(len(samples), height),
        "keypoints": np.where(is_seen, keypoints * scale + shift, keypoints),
        "joints_2d": to_numpy(samples, "joints_2d") * scale + shift,
        "K": new_from_old @ to_numpy(samples, "K"),
        "crop": to_numpy(samples, "crop") @ np.linalg.inv(new_from_old),
        "size_px": to_numpy(samples, "size_px") * scale.mean(),
    }
    if "vertices" in samples.column_names:
        columns["vertices"] = to_numpy(samples, "vertices") * [*scale, scale[0]] + [*shift, 0]
    return to_table(samples.schema, columns, base=samples)
