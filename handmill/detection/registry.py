"""Detectors by name."""

import functools
import pkgutil
import threading
from pathlib import Path

from handmill.detection.protocol import Detector
from handmill.errors import UsageError

_loading = threading.Lock()


def load_detector(
    name: str, *, device: str = "cpu", weights: Path | None = None, openpose_json: Path | None = None
) -> Detector:
    """The detector of that name, made once a process and shared between threads.

    Args:
        name: "builtin", "openpose", "openpose-json", or "package.module:Class" for a user's own.
        device: "cpu", "cuda" or "cuda:N". A GPU build of OpenPose takes the first GPU for "cpu" too.
        weights: the folder that replaces the built-in detector's download, or OpenPose's model folder.
        openpose_json: a `--write_json` folder, or a folder of those; by default, look beside each video.
    """
    with _loading:
        return _load(name, device, weights, openpose_json)


@functools.cache
def _load(name: str, device: str, weights: Path | None, openpose_json: Path | None) -> Detector:
    # Each import waits for its turn, so that a run loads only the runtime that it uses.
    if name == "builtin":
        from handmill.detection.builtin import BuiltinDetector

        return BuiltinDetector(device, weights)
    if name == "openpose":
        from handmill.detection.openpose import OpenPoseDetector

        return OpenPoseDetector(weights, device)
    if name == "openpose-json":
        from handmill.detection.openpose_json import OpenPoseJsonDetector

        return OpenPoseJsonDetector(openpose_json)
    return _plug_in(name)


def _plug_in(name: str) -> Detector:
    if ":" not in name:
        raise UsageError(
            f"There is no detector {name!r}. Choose builtin, openpose, openpose-json or package.module:Class."
        )
    try:
        detector = pkgutil.resolve_name(name)()
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(f"The detector {name} cannot be loaded: {error}") from error
    if not isinstance(detector, Detector):
        raise UsageError(f"{name} is no detector: it lacks the method detect(path, frames).")
    return detector


def describe(detector: Detector) -> dict[str, str | None]:
    """The detector's name, its weights' SHA-256 and its licence, or None where it does not say."""
    kind = type(detector)
    return {
        "name": getattr(detector, "name", f"{kind.__module__}:{kind.__qualname__}"),
        "sha256": getattr(detector, "sha256", None),
        "licence": getattr(detector, "licence", None),
    }
