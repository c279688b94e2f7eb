"""The 3D stage: our own small network on the features of MediaPipe's landmark network.

tools/train_head.py makes its weights from rendered hands. It is appended to the landmark network's graph,
so every runtime that runs the one runs the other.
"""

import io
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from handmill.detection.builtin.networks import ov
from handmill.errors import UsageError
from handmill.hand.arrays import Array

HEAD = Path(__file__).parent / "head.npz"
_WIDTH, _JOINT_WIDTH, _SUMMARY_WIDTH, _VALUES = 512, 64, 12, 10
_MAPS = ((24, 56), (40, 28), (112, 14))  # The channels and side of those that are read at each joint.
_CHANNELS = sum(channels for channels, _ in _MAPS)

LAYERS = {
    "pooled": (1152, _WIDTH),
    "points": (63, _WIDTH),
    "own": (_CHANNELS, _JOINT_WIDTH),
    "usual": (_CHANNELS, _JOINT_WIDTH),
    "summary": (_JOINT_WIDTH, _SUMMARY_WIDTH),
    "joints": (21 * _SUMMARY_WIDTH, _WIDTH),
    "first": (_WIDTH, _WIDTH),
    "second": (_WIDTH, _WIDTH),
    "coarse": (_WIDTH, 21 * _VALUES),
    "context": (_VALUES, _JOINT_WIDTH),
    "detail": (_JOINT_WIDTH, _JOINT_WIDTH),
    "fine": (_JOINT_WIDTH, _VALUES),
}
"""The inputs and outputs of each linear layer."""


class Features(NamedTuple):
    """What the head reads of the landmark network, as tensors or as outputs of its graph's nodes."""

    pooled: Float[Array, "batch 1152"]
    points: Float[Array, "batch 63"]
    at_joints: Float[Array, "batch 21 176"]


class HeadOutput(NamedTuple):
    """Along the crop's axes, with z along the line of sight. Lengths are in crop sides, but for `world`.

    `shift` leads from the landmark network's points to the joints. `depth` and `world`, in metres, are about
    the mean of the joints. `log_spread` is of the standard deviation along one axis, and in depth.
    """

    shift: Float[Array, "*batch 21 2"]
    depth: Float[Array, "*batch 21"]
    world: Float[Array, "*batch 21 3"]
    log_spread: Float[Array, "*batch 21 2"]
    visible_logit: Float[Array, "*batch 21"]
    left_logit: Float[Array, "*batch"]

    @classmethod
    def of(cls, values: Float[Array, "*batch 21 10"]) -> "HeadOutput":
        """The factors bring the last layer's values, which are about one, to each output's range."""
        return cls(
            0.04 * values[..., :2],
            0.1 * values[..., 2],
            0.03 * values[..., 3:6],
            values[..., 6:8] - 3.3,
            2 * values[..., 8],
            3 * values[..., 9].mean(-1),
        )


def head_values(ops: Any, linear: Callable[[str, Any], Any], features: Features) -> Any:
    """The head, in OpenVINO's `ops` or in their like for torch. `linear` applies one of `LAYERS`.

    The pooled features know the pose, but hardly what covers a joint. That shows where the features at the
    joint differ from the hand's usual ones.
    """
    usual = ops.reduce_mean(features.at_joints, [1], True)
    joints = ops.relu(linear("own", features.at_joints) + linear("usual", usual))
    summary = ops.reshape(linear("summary", joints), [-1, 21 * _SUMMARY_WIDTH], False)
    hand = linear("pooled", ops.sqrt(features.pooled)) + linear("points", features.points)
    hand = hand + linear("joints", summary)
    hand = hand + linear("first", ops.relu(hand))
    hand = hand + linear("second", ops.relu(hand))
    coarse = ops.reshape(linear("coarse", ops.relu(hand)), [-1, 21, _VALUES], False)
    return coarse + linear("fine", ops.relu(linear("detail", joints) + linear("context", coarse)))


def features_of(graph: Any) -> Features:
    """Taps the landmark network's graph, whose own outputs are linear in the pooled features."""
    ops, nodes = ov.opset13, graph.get_ordered_ops()
    pooled = next(node for node in nodes if node.get_type_name() == "MatMul").input_value(0)
    maps = (node.input_value(0) for node in nodes if node.get_type_name() == "Convolution")
    last_of_shape = {tuple(each.shape)[1:3]: each for each in maps}
    points, to_grid = graph.get_results()[0].input_value(0), np.eye(2, 3) * 2 / graph.input().shape[1]
    grid = ops.matmul(ops.reshape(points, [1, 1, 21, 3], False), to_grid.astype(np.float32), False, True)
    grid = ops.subtract(grid, np.ones(1, np.float32))
    options = {"align_corners": False, "mode": "bilinear", "padding_mode": "border"}
    samples = ops.concat([ops.grid_sample(last_of_shape[shape], grid, options) for shape in _MAPS], 1)
    at_joints = ops.transpose(ops.reshape(samples, [1, _CHANNELS, 21], False), [0, 2, 1])
    return Features(pooled, points, at_joints.output(0))


def head_file(run: Path) -> Path:
    """Where a training run, named by its folder or by a file in it, has its head."""
    if not (path := (run.parent if run.is_file() else run) / HEAD.name).is_file():
        raise UsageError(
            f"{run} has no {HEAD.name}: a 3D stage comes from a finished run of the default preset. "
            "Repeating its train command finishes a run, and writes the file again."
        )
    return path


def read_head(content: bytes) -> dict[str, np.ndarray]:
    """The weights in a file like `HEAD`."""
    try:
        with np.load(io.BytesIO(content)) as stored:
            weights = {
                name: stored[name] for layer in LAYERS for name in (f"{layer}.weight", f"{layer}.bias")
            }
        if all(weights[f"{layer}.weight"].shape == sizes[::-1] for layer, sizes in LAYERS.items()):
            return weights
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error):
        pass
    raise UsageError(f"the run's {HEAD.name} is damaged; repeating its train command writes it again")


def with_head(graph: Any, weights: Mapping[str, np.ndarray] | None = None) -> Any:
    """The landmark network's graph with the head's values as a fifth output; by default the shipped head."""
    weights = weights or read_head(HEAD.read_bytes())

    def linear(layer: str, values: Any) -> Any:
        matrix, bias = (weights[f"{layer}.{name}"].astype(np.float32) for name in ("weight", "bias"))
        return ov.opset13.add(ov.opset13.matmul(values, matrix, False, True), bias)

    return with_outputs(graph, head_values(ov.opset13, linear, features_of(graph)).output(0))


def with_outputs(graph: Any, *outputs: Any) -> Any:
    """A new model, since `add_outputs` now and then leaves new nodes out of the model's cached order."""
    return ov.Model([*graph.get_results(), *map(ov.opset13.result, outputs)], graph.get_parameters())
