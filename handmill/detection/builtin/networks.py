"""A network file as a function of a batch of crops, run by OpenVINO on one thread a call."""

import importlib
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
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
# OpenVINO's bindings fill their static tables on first use, and let go of the GIL meanwhile. A second thread
# that comes then waits for the table while it holds the GIL, for ever. So first uses happen alone.
ov.Type.u8.to_dtype()
_first_use = threading.Lock()


def read_graph(path: Path, *, outputs: int | None = None, signed: bool = False) -> Any:
    """The network as an OpenVINO model that takes BGR bytes, cut down to its first `outputs`.

    A `signed` network was trained on colours from -1 to 1, and not from 0 to 1.
    """
    whole = ov.Core().read_model(path)
    steps = ov.preprocess.PrePostProcessor(ov.Model(whole.get_results()[:outputs], whole.get_parameters()))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    rgb = steps.input().preprocess().convert_element_type(ov.Type.f32).reverse_channels()
    (rgb.mean(127.5) if signed else rgb).scale(127.5 if signed else 255.0)
    return steps.build()


def resized(graph: Any, side_px: int) -> Any:
    """A fully convolutional network, whose outputs have a row for each anchor, for crops of another size."""
    share = side_px / graph.input().shape[1]
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Interpolate":
            shape = [round(share * side) for side in list(node.output(0).shape)[2:]]
        elif node.get_type_name() == "Reshape" and len(node.output(0).shape) == 3:
            shape = [1, -1, node.output(0).shape[2]]
        else:
            continue
        node.input(1).replace_source_output(ov.opset13.constant(np.array(shape)).output(0))
    graph.get_parameters()[0].set_partial_shape(ov.PartialShape([1, side_px, side_px, 3]))
    changed = ov.Model(graph.get_results(), graph.get_parameters())
    changed.validate_nodes_and_infer_types()
    return changed


class CpuNetwork:
    """Runs in the calling thread, without the GIL, in 16 bits where the CPU is faster at that.

    Each thread that calls at once loads its own copy of `compiled`, in a fifth of the time to compile it.
    """

    def __init__(self, graph: Any, *, exact: bool = False) -> None:
        """`graph` may also be the `compiled` of an earlier one."""
        self._options = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
        if exact:
            self._options["INFERENCE_PRECISION_HINT"] = ov.Type.f32
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        self.compiled: bytes = (
            graph
            if isinstance(graph, bytes)
            else ov.Core().compile_model(graph, "CPU", self._options).export_model().getvalue()
        )

    def __call__(self, crops: UInt8[np.ndarray, "batch side side 3"]) -> list[np.ndarray]:
        try:
            request = self._idle.get_nowait()
            turn: AbstractContextManager = nullcontext()
        except queue.Empty:
            request = ov.Core().import_model(self.compiled, "CPU", self._options).create_infer_request()
            turn = _first_use
        with turn:
            results = [request.infer(crop[None], share_inputs=True).to_tuple() for crop in crops]
        self._idle.put(request)
        return [np.concatenate(output) for output in zip(*results, strict=True)]
