"""A network file as a function of a batch of crops, run by OpenVINO on one thread a call."""

import importlib
import queue
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

Network = Callable[[UInt8[np.ndarray, "batch side side 3"]], list[np.ndarray]]
"""From BGR crops to the network's outputs, each with the batch as its first axis."""


def _import_without_telemetry() -> Any:
    """OpenVINO imports its optional model converter, which reports that to Intel. Hide the converter."""
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    finally:
        if sys.modules[converter] is None:
            del sys.modules[converter]


ov = _import_without_telemetry()


def read_graph(path: Path) -> Any:
    """The network as an OpenVINO model that takes BGR bytes."""
    steps = ov.preprocess.PrePostProcessor(ov.Core().read_model(path))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).reverse_channels().scale(255.0)
    return steps.build()


class CpuNetwork:
    """Runs in the calling thread, without the GIL, in 16 bits where the CPU is faster at that."""

    def __init__(self, path: Path, *, exact: bool = False) -> None:
        self._graph = read_graph(path)
        self._options = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
        if exact:
            self._options["INFERENCE_PRECISION_HINT"] = ov.Type.f32
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        self._idle.put(self._compiled())

    def __call__(self, crops: UInt8[np.ndarray, "batch side side 3"]) -> list[np.ndarray]:
        try:
            request = self._idle.get_nowait()
        except queue.Empty:
            request = self._compiled()
        results = [request.infer(crop[None], share_inputs=True).to_tuple() for crop in crops]
        self._idle.put(request)
        return [np.concatenate(output) for output in zip(*results, strict=True)]

    def _compiled(self) -> Any:
        return ov.Core().compile_model(self._graph, "CPU", self._options).create_infer_request()
