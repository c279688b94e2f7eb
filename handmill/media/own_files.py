"""Tells the pictures and videos that handmill wrote from the user's, so that no output becomes an input.

A folder's `MARKER` lists the entries that are handmill's. A picture or video with something drawn on it
also holds `MARK`, which stays with a copy.
"""

import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

MARKER = ".handmill"
MARK = "Drawn by handmill"

_HEAD_BYTES = 4096
_PNG_HEADER_BYTES = 33
_DRAWINGS = ("contact_sheet.jpg", "overlays", "curves.png", "predictions.jpg", "pck.png")
# A file that no marker lists, how it begins, and the entries beside it that are then handmill's.
_SIGNS = (
    (
        "dataset.json",
        rb'\{\s*"format_version": *\d+,\s*"model"',
        ("contact_sheet.jpg", "overlays", "kept_videos", "downloads"),
    ),
    ("checkpoint.safetensors", rb'(?s).*"handmill"', ("curves.png", "predictions.jpg", "pck.png")),
    ("annotations/train.json", rb'\{"info":.{,30}keypoints from handmill', ("images",)),
    ("youtube_train.json", rb'\{"images":\[(\n\{"name":"youtube/|\],\n)', ("youtube",)),
)
_OVERLAY_ENCODING = re.compile(rb"x264 - core [ -~]* subme=0 [ -~]* threads=\d [ -~]* crf=25\.0 ")
_LONGEST_MP4_INDEX_BYTES = 1 << 20


def marker(names: Iterable[str], earlier: bytes = b"") -> bytes:
    """The content of a `MARKER` that lists these entries of its folder, and those of an earlier one."""
    return b"".join(name + b"\n" for name in sorted({*earlier.splitlines(), *map(str.encode, names)}))


def marked(picture: bytes) -> bytes:
    """A JPEG or PNG file with `MARK` as its comment."""
    if picture.startswith(b"\x89PNG"):
        chunk = b"tEXtComment\0" + MARK.encode()
        start, comment = (
            _PNG_HEADER_BYTES,
            (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4),
        )
    else:  # After the first segment, where JFIF and EXIF must stay.
        start = 4 + int.from_bytes(picture[4:6])
        comment = b"\xff\xfe" + (len(MARK) + 2).to_bytes(2) + MARK.encode()
    return picture[:start] + comment + picture[start:]


class OwnFiles:
    """Judges paths whose links are resolved. It remembers folders, so make one for each search."""

    def __init__(self) -> None:
        self._names = cache(_own_names)
        self._output_of = cache(self._find_output)

    def is_drawing(self, file: Path) -> bool:
        """Whether meshes or plots are painted on it, so that it is no footage even if the user names it."""
        output = self._output_of(file)
        return (
            (output is not None and output.name in _DRAWINGS)
            or MARK.encode() in _head(file)
            or _is_unmarked_overlay(file)
        )

    def is_output(self, path: Path, search_root: Path) -> bool:
        """Whether handmill wrote it. A search that starts inside an output, such as kept videos, wants it."""
        output = self._output_of(path)
        return output is not None and not search_root.is_relative_to(output)

    def _find_output(self, path: Path) -> Path | None:
        """The nearest of the path and its parents that is listed as handmill's."""
        if path == path.parent:
            return None
        return path if path.name in self._names(path.parent) else self._output_of(path.parent)


def _own_names(folder: Path) -> set[str]:
    names = set(_head(folder / MARKER).decode(errors="replace").splitlines())
    for sign, beginning, outputs in _SIGNS:
        if sign not in names and re.match(beginning, _head(folder / sign)):
            names.update(outputs)
    if folder == _cache_folder():
        names.update(("synthetic-demo.mp4", "downloads"))
    return names


@cache
def _cache_folder() -> Path:
    return user_cache_path("handmill").resolve()


def _is_unmarked_overlay(file: Path) -> bool:
    """A video export without a marker has only its folder's name and its encoder's settings to show."""
    is_in_place = (file.parent.name, file.suffix) == ("overlays", ".mp4")
    return is_in_place and bool(_OVERLAY_ENCODING.search(_head(file, _LONGEST_MP4_INDEX_BYTES)))


def _head(path: Path, count: int = _HEAD_BYTES) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(count)
    return b""
