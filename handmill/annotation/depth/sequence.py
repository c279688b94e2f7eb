"""Depth frames on disk: 16-bit PNG, NYU's packed PNG, or .npy."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float32
from PIL import Image

from handmill.errors import UsageError

MOST_FRAMES = 100_000
LONGEST_SIDE_PX = 4096
_SUFFIXES = (".png", ".npy")

Depth = Float32[np.ndarray, "height width"]


@dataclass(frozen=True)
class DepthFile:
    """One frame: a file, or one `layer` of a stack in an .npy file."""

    path: Path
    layer: int | None = None

    def read(self, unit_mm: float | None) -> Depth:
        """Millimetres along the camera's axis, and zero where the sensor has no reading."""
        values = self._values()
        if values.ndim == 3:
            return self._unpacked(values)
        if values.dtype.kind not in "uif" or values.itemsize == 1:
            raise UsageError(f"{self.path} holds {values.dtype} values, but depth needs 16 bits or more")
        if unit_mm is None:
            raise UsageError(
                f"{self.path} does not say its unit: give --unit-mm (1 for millimetres, 1000 for metres)"
            )
        depth = np.multiply(values, unit_mm, dtype=np.float32)
        depth[~((depth > 0) & (depth < np.inf))] = 0
        return np.asarray(depth)

    @property
    def is_packed(self) -> bool:
        """NYU's packing has a unit of its own."""
        return self._values().ndim == 3

    def _values(self) -> np.ndarray:
        if self.path.suffix.lower() == ".npy":
            stack = _mapped(self.path)
            return stack if self.layer is None else stack[self.layer]
        try:
            with Image.open(self.path, formats=["PNG"]) as header:
                _check_size(self.path, header.size)
            values = cv2.imdecode(np.fromfile(self.path, np.uint8), cv2.IMREAD_UNCHANGED)
        except (OSError, Image.DecompressionBombError) as error:
            raise UsageError(f"cannot read {self.path}: {error}") from None
        if values is None:
            raise UsageError(f"{self.path} is damaged")
        return values

    def _unpacked(self, bgr: np.ndarray) -> Depth:
        if bgr.dtype != np.uint8 or bgr[..., 2].any():
            raise UsageError(f"{self.path} is a colour picture, not depth (NYU's packing leaves red at zero)")
        return np.asarray(bgr[..., 1] * np.float32(256) + bgr[..., 0])


def list_frames(inputs: Sequence[Path]) -> list[DepthFile]:
    """The frames of one folder, or of the given files, in the order of the numbers in their names."""
    for path in inputs:
        if not path.exists():
            raise UsageError(f"{path} does not exist")
        if path.is_dir() and len(inputs) > 1:
            raise UsageError(f"a project holds one sequence: give {path} alone, or a list of files")
    paths = _in_folder(inputs[0]) if inputs and inputs[0].is_dir() else set(inputs)
    frames = [frame for path in sorted(paths, key=_by_number) for frame in _frames_of(path)]
    if not 0 < len(frames) <= MOST_FRAMES:
        raise UsageError(f"a sequence needs 1 to {MOST_FRAMES:,} .png or .npy frames, not {len(frames):,}")
    return frames


def _in_folder(folder: Path) -> set[Path]:
    """Recordings often keep colour frames, or other cameras, beside the depth."""
    series = defaultdict(set)
    for path in folder.iterdir():
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."):
            series[_series(path.name)].add(path)
    names = [name for name in series if re.search(r"(?<![a-z])depth", name.lower())] or list(series)
    if len(names) > 1:
        found = ", ".join(sorted(names)[:4])
        raise UsageError(f"{folder} holds several series of frames ({found}): give the files of one")
    return series[names[0]] if names else set()


def _series(name: str) -> str:
    """The name without its counter or time. One digit before a counter is a camera, as in NYU's names."""
    camera = re.fullmatch(r"(\D+\d[_-])\d+(\D+)", name)
    return "*".join(camera.groups()) if camera else re.sub(r"\d(.*\d)?", "*", name)


def _by_number(path: Path) -> list[str | float]:
    parts = re.split(r"(\d+(?:\.\d+)?)", str(path))
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _frames_of(path: Path) -> list[DepthFile]:
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"{path} is neither a .png nor an .npy file")
    if path.suffix.lower() == ".npy" and (stack := _mapped(path)).ndim == 3:
        return [DepthFile(path, layer) for layer in range(min(len(stack), MOST_FRAMES + 1))]
    return [DepthFile(path)]


def _mapped(path: Path) -> np.ndarray:
    try:
        stack: np.ndarray = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    stack = stack[..., 0] if stack.shape[-1:] == (1,) else stack
    if stack.ndim not in (2, 3):
        raise UsageError(f"{path} must have shape (height, width) or (frames, height, width): {stack.shape}")
    _check_size(path, stack.shape[-2:])
    return stack


def _check_size(path: Path, sides: tuple[int, ...]) -> None:
    if min(sides) < 16 or max(sides) > LONGEST_SIDE_PX:
        raise UsageError(f"{path}: a frame's sides must have 16 to {LONGEST_SIDE_PX} pixels, not {sides}")
