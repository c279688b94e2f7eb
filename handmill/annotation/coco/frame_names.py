"""Which frame a picture's name means. People mark the depth's files, copies of them, or the colour frames."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath

from handmill.errors import UsageError

# What tools add to a name: Label Studio's prefix, Roboflow's suffix, and further picture types.
_ADDED = re.compile(r"^[0-9a-f]{8}-|(_(png|jpe?g))?\.rf\.\w+\.\w+$|(\.(png|jpe?g|bmp|tiff?|webp|npy))+$")
_OF_VIDEO = re.compile(r"frame_(\d{6})")  # as CVAT names them, from 0


def frames_named(names: Sequence[str], series: Sequence[Sequence[str]]) -> dict[str, int]:
    """The frames of those names that have one. `series` are the names of all frames: depth's, and colour's.

    One rule serves the whole file, and it is the one that finds most: the same name but for folders and
    suffix, the same last number, or the position in a video.
    """
    by_stem = [_matched(names, own, _stem) for own in series]
    by_number = _matched(names, series[0], _number)
    positions = {name: int(found[1]) for name in names if (found := _OF_VIDEO.fullmatch(_stem(name)))}
    by_position = {name: frame for name, frame in positions.items() if frame < len(series[0])}
    best = max([*by_stem, by_number, by_position], key=len)
    if best is by_number and len(by_position) == len(best) and by_position != best:
        name = next(name for name in best if best[name] != by_position.get(name))
        raise UsageError(
            f"{name} may be {series[0][best[name]]}, or that frame of a video counted from 0: "
            "name the pictures as the depth's files"
        )
    return best


def _matched(names: Sequence[str], own: Sequence[str], key_of: Callable[[str], str]) -> dict[str, int]:
    keys = [key_of(name) for name in own]
    counts = Counter(keys)
    frames = {key: frame for frame, key in enumerate(keys) if key and counts[key] == 1}
    return {name: frames[key_of(name)] for name in names if key_of(name) in frames}


def _stem(name: str) -> str:
    return _ADDED.sub("", PureWindowsPath(name.strip()).name.lower())


def _number(name: str) -> str:
    """Without leading zeros, and empty if there is none."""
    numbers = re.findall(r"\d+(?:\.\d+)?", _stem(name))
    return "#" + numbers[-1].lstrip("0") if numbers else ""
