"""A folder of numbered pictures, as the frames of a video."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import Float64

from handmill.errors import PermanentError, SourceError
from handmill.media import photos

_NUMBERED = re.compile(rf"(|[^.].*?)(\d{{1,19}})(\D*{photos.SUFFIX.pattern})", re.IGNORECASE)


def series_in(folder: Path) -> dict[str, list[tuple[int, str]]]:
    """The names that differ only in their last number, with those numbers and in their order."""
    series = defaultdict(list)
    for name in os.listdir(folder):  # noqa: PTH208
        if found := _NUMBERED.fullmatch(name):
            series[f"{found[1]}#{found[3]}"].append((int(found[2]), name))
    return {pattern: sorted(files) for pattern, files in sorted(series.items()) if len(files) > 1}


def frame_files(folder: Path) -> list[Path]:
    return [folder / name for _, name in _frames(folder)]


def frame_times(folder: Path, fps: float) -> Float64[np.ndarray, " frames"]:
    """The usual step from one number to the next lasts one frame, so that a missing file leaves a gap."""
    steps = np.diff(np.array([number for number, _ in _frames(folder)], np.uint64)).astype(float)
    if not steps.all():
        raise PermanentError("two of its frames have the same number")
    return np.cumsum([0, *np.round(steps / np.quantile(steps, 0.5, method="lower")).clip(min=1)]) / fps


def _frames(folder: Path) -> list[tuple[int, str]]:
    """Depth maps may lie beside them."""
    series = series_in(folder)
    series = {name: files for name, files in series.items() if not _is_deep(folder / files[0][1])} or series
    if len(series) != 1:
        names = " and ".join(list(series)[:3])
        raise PermanentError(
            f"it holds the frames {names}: give each series a folder"
            if series
            else "it holds no numbered frames"
        )
    return next(iter(series.values()))


def _is_deep(path: Path) -> bool:
    with suppress(SourceError), photos.opened(path) as picture:
        return picture.mode.startswith(("I", "F"))
    return False
