"""A binary glTF file whose arrays wait on disk, so that a long animation takes no memory."""

import json
import shutil
import struct
from collections import defaultdict
from typing import IO, Any

import numpy as np

VERTICES, INDICES = 34962, 34963  # what a buffer view is bound to
_TYPES = {(): "SCALAR", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}
_COMPONENTS = {np.dtype("<u2"): 5123, np.dtype("<f4"): 5126}


class Glb:
    """The objects of a glTF document, which refer to each other by their places. `spool` holds its buffer."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool, self._size = spool, 0
        self._lists: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._cursors: dict[int, int] = {}

    def add(self, kind: str, **properties: Any) -> int:
        self._lists[kind].append(properties)
        return len(self._lists[kind]) - 1

    def array(self, values: np.ndarray, target: int | None = None, with_bounds: bool = False) -> int:
        """The accessor of a whole array. Integers become 16 bits."""
        values = values.astype("<f4" if values.dtype.kind == "f" else "<u2")
        accessor = self._reserve(values.shape, values.dtype, {"target": target} if target else {})
        if with_bounds:
            low, high = (np.atleast_1d(each).tolist() for each in (values.min(axis=0), values.max(axis=0)))
            self._lists["accessors"][accessor] |= {"min": low, "max": high}
        self._write(accessor, values)
        return accessor

    def reserve(self, *shape: int) -> int:
        """The accessor of floats that `extend` will give, piece by piece."""
        return self._reserve(shape, np.dtype("<f4"), {})

    def extend(self, accessor: int, values: np.ndarray) -> None:
        self._write(accessor, values.astype("<f4"))

    def save(self, stream: Any, **properties: Any) -> None:
        document = properties | self._lists | {"buffers": [{"byteLength": self._size}]}
        text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
        text += b" " * (-len(text) % 4)
        stream.write(struct.pack("<4sII", b"glTF", 2, 28 + len(text) + self._size))
        stream.write(struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", self._size, b"BIN"))
        self._spool.truncate(self._size)
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, stream)

    def _reserve(self, shape: tuple[int, ...], dtype: np.dtype, view: dict[str, int]) -> int:
        size = int(np.prod(shape)) * dtype.itemsize
        accessor = self.add(
            "accessors",
            bufferView=self.add("bufferViews", buffer=0, byteOffset=self._size, byteLength=size, **view),
            componentType=_COMPONENTS[dtype],
            count=shape[0],
            type=_TYPES[shape[1:]],
        )
        self._cursors[accessor] = self._size
        self._size += size + -size % 4
        return accessor

    def _write(self, accessor: int, values: np.ndarray) -> None:
        self._spool.seek(self._cursors[accessor])
        self._cursors[accessor] += self._spool.write(values.tobytes())
