"""Keeps the networks, compiled for this CPU, in the user's cache folder."""

import hashlib
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from handmill.detection.builtin.networks import CpuNetwork, ov

_CPU_FACTS = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES", "INFERENCE_PRECISION_HINT")


class CachedNetwork:
    """Loaded on first use, since much footage has no call for some networks.

    `make_graph` must follow from `name` and this package's files, which hold the weights' hashes.
    """

    def __init__(self, name: str, make_graph: Callable[[], Any]) -> None:
        self._name, self._make_graph, self._loading = name, make_graph, threading.Lock()
        self._network: CpuNetwork | None = None

    def __call__(self, crops: np.ndarray) -> list[np.ndarray]:
        with self._loading:
            network = self._network = self._network or self._load()
        return network(crops)

    def _load(self) -> CpuNetwork:
        """A damaged file fails its checksum, and is made again. Without a cache, each process compiles."""
        path = user_cache_path("handmill") / "networks" / f"{self._name}.zip"
        with suppress(OSError, EOFError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as stored:
            return CpuNetwork(stored.read(_origin()))
        network = CpuNetwork(self._make_graph())
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=path.parent) as scratch:
                with zipfile.ZipFile(staged := Path(scratch, path.name), "w") as stored:
                    stored.writestr(_origin(), network.compiled)
                staged.replace(path)
        return network


@cache
def _origin() -> str:
    """Stands for all that a compiled network follows from."""
    core = ov.Core()
    facts = [ov.__version__, *(core.get_property("CPU", name) for name in _CPU_FACTS)]
    files = sorted(path for path in Path(__file__).parent.iterdir() if path.is_file())
    return hashlib.sha256(str(facts).encode() + b"".join(map(Path.read_bytes, files))).hexdigest()
