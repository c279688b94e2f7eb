"""OpenPose through its own Python bindings, which the user has built."""

import hashlib
import importlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from handmill.detection.catalogue import OPENPOSE
from handmill.detection.protocol import Hand
from handmill.devices import gpu_index
from handmill.errors import SourceError, UsageError
from handmill.media.frame import Frame

_HAND_WEIGHTS = "hand/pose_iter_102000.caffemodel"
MODEL_FILES = (
    _HAND_WEIGHTS,
    "hand/pose_deploy.prototxt",
    "pose/body_25/pose_iter_584000.caffemodel",
    "pose/body_25/pose_deploy.prototxt",
)


class OpenPoseDetector:
    def __init__(self, model_folder: Path | None, device: str = "cpu") -> None:
        self._op = _import_bindings()
        folder = model_folder or Path("models")
        if missing := [name for name in MODEL_FILES if not (folder / name).is_file()]:
            raise UsageError(
                f"{folder} lacks {' and '.join(missing)}. Name OpenPose's model folder with --weights."
            )
        with (folder / _HAND_WEIGHTS).open("rb") as weights:
            self.info = OPENPOSE.model_copy(
                update={"sha256": hashlib.file_digest(weights, "sha256").hexdigest()}
            )
        flags = {"model_folder": f"{folder}/", "hand": True, "render_pose": 0}
        try:  # By default it would take every GPU.
            self._wrapper = self._started(flags | {"num_gpu": 1, "num_gpu_start": gpu_index(device)})
        except RuntimeError as error:
            if "CPU_ONLY" not in str(error):
                raise UsageError(f"OpenPose cannot start: {' '.join(str(error).split())}") from None
            # Such a build refuses a number of GPUs. Flags outlive their wrapper, and 0 would detect nothing.
            self._wrapper = self._started(flags | {"num_gpu": -1, "num_gpu_start": 0})
        # The wrapper has one queue, so two threads at once could receive each other's results.
        self._turn = threading.Lock()

    def _started(self, flags: dict[str, Any]) -> Any:
        wrapper = self._op.WrapperPython()
        wrapper.configure(flags)
        wrapper.start()
        return wrapper

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        for frame in frames:
            bgr = np.ascontiguousarray(frame.bgr)  # The datum only borrows this memory.
            datum = self._op.Datum()
            datum.cvInputData = bgr
            with self._turn:
                if not self._wrapper.emplaceAndPop(self._op.VectorDatum([datum])):
                    raise SourceError(f"OpenPose failed on frame {frame.index}")
            left, right = datum.handKeypoints
            yield frame, hands_from(left, is_left=True) + hands_from(right, is_left=False)


def _import_bindings() -> Any:
    """A build names them `openpose.pyopenpose` on Linux and macOS, and `pyopenpose` on Windows."""
    causes = []
    for name in ("pyopenpose", "openpose.pyopenpose"):
        try:
            return importlib.import_module(name)
        except ImportError as error:
            causes.append(str(error))
    raise UsageError(
        f"OpenPose's Python bindings cannot be imported ({'; '.join(causes)}). Build OpenPose with "
        "-DBUILD_PYTHON=ON and add its build/python folder to PYTHONPATH, or use --detector builtin."
    )


def hands_from(people: Float[np.ndarray, "people 21 3"] | None, *, is_left: bool) -> list[Hand]:
    """OpenPose's rows of x, y and score. Scores can pass 1, and a joint that it missed is zeros or NaN."""
    if people is None or np.ndim(people) != 3:
        return []
    is_seen = np.isfinite(people).all(axis=2) & (people[..., 2] > 0) & people[..., :2].any(axis=2)
    cleaned = np.where(is_seen[..., None], people, 0)
    return [Hand(rows[:, :2], rows[:, 2].clip(max=1), is_left) for rows in cleaned if rows.any()]
