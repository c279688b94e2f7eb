"""Detectors by name."""

import functools
import inspect
import pkgutil
import threading
from pathlib import Path

from handmill.detection.description import DetectorInfo
from handmill.detection.protocol import Detector
from handmill.errors import UsageError

_loading = threading.Lock()


def load_detector(
    name: str,
    *,
    device: str = "cpu",
    weights: Path | None = None,
    network: Path | None = None,
    openpose_json: Path | None = None,
) -> Detector:
    """The detector of that name, made once a process and shared between threads.

    Args:
        name: "builtin", "openpose", "openpose-json", or "package.module:Class" for a user's own.
        device: "cpu", "cuda" or "cuda:N". A GPU build of OpenPose takes the first GPU for "cpu" too.
        weights: the built-in detector's networks, OpenPose's model folder, or a plug-in's own.
        network: a finished training run, whose 3D stage the built-in detector takes in place of its own.
        openpose_json: a `--write_json` folder, or a folder of those; by default, look beside each video.
    """
    if network and name != "builtin":
        raise UsageError(f"--network serves only the built-in detector, not {name}")
    with _loading:
        return _load(name, device, weights, openpose_json, network and _trained_head(network))


def _trained_head(run: Path) -> bytes:
    """By its content, since a run may be trained anew in the same folder."""
    from handmill.detection.builtin.head import head_file

    path = head_file(run)
    return _content(path, path.stat().st_mtime_ns)


@functools.lru_cache(maxsize=4)
def _content(path: Path, modified_ns: int) -> bytes:
    return path.read_bytes()


@functools.cache
def _load(
    name: str, device: str, weights: Path | None, openpose_json: Path | None, head: bytes | None
) -> Detector:
    # Each import waits for its turn, so that a run loads only the runtime that it uses.
    if name == "builtin":
        from handmill.detection.builtin.detector import BuiltinDetector

        return BuiltinDetector(device, weights, head)
    if name == "openpose":
        from handmill.detection.openpose.bindings import OpenPoseDetector

        return OpenPoseDetector(weights, device)
    if name == "openpose-json":
        from handmill.detection.openpose.json_reader import OpenPoseJsonDetector

        return OpenPoseJsonDetector(openpose_json)
    return _plug_in(name, device, weights)


def _plug_in(name: str, device: str, weights: Path | None) -> Detector:
    if ":" not in name:
        raise UsageError(
            f"There is no detector {name!r}. Choose builtin, openpose, openpose-json or package.module:Class."
        )
    try:
        kind = pkgutil.resolve_name(name)
        takes = inspect.signature(kind).parameters
        if weights and "weights" not in takes:
            raise TypeError("its constructor has no argument `weights`, so leave out --weights")
        given = {"device": device} | ({"weights": weights} if weights else {})
        detector = kind(**{key: value for key, value in given.items() if key in takes})
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UsageError(f"The detector {name} cannot be loaded: {error}") from error
    if not isinstance(detector, Detector):
        raise UsageError(f"{name} is no detector: it lacks the method detect(path, frames).")
    return detector


def describe(detector: Detector) -> DetectorInfo:
    """What the detector says about itself, and the defaults for the rest."""
    if isinstance(info := getattr(detector, "info", None), DetectorInfo):
        return info
    said = {
        name: getattr(detector, name) for name in ("name", "sha256", "licence") if hasattr(detector, name)
    }
    return DetectorInfo(**{"name": f"{type(detector).__module__}:{type(detector).__qualname__}"} | said)
