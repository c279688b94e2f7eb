"""The 3D stage: our own small network on the pooled features of MediaPipe's landmark network.

tools/train_head.py makes its weights from rendered hands. It is appended to the landmark network's graph,
so every runtime that runs the one runs the other.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from handmill.detection.builtin.networks import ov
from handmill.hand.arrays import Array

HEAD = Path(__file__).parent / "head.npz"
OUTPUTS = 21 * 9 + 1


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
    def of(cls, values: Float[Array, "*batch 190"]) -> "HeadOutput":
        """The factors bring the last layer's values, which are about one, to each output's range."""
        joints = values[..., :-1].reshape(*values.shape[:-1], 21, 9)
        return cls(
            0.04 * joints[..., :2],
            0.1 * joints[..., 2],
            0.03 * joints[..., 3:6],
            joints[..., 6:8] - 3.3,
            2 * joints[..., 8],
            3 * values[..., -1],
        )


def pooled_features(graph: Any) -> Any:
    """The node output of the landmark network's 1,152 features, of which its own outputs are linear."""
    return next(node for node in graph.get_ordered_ops() if node.get_type_name() == "MatMul").input_value(0)


def with_head(graph: Any, weights: Mapping[str, np.ndarray] | None = None) -> Any:
    """The landmark network's graph with the head's values as a fifth output; by default the shipped head.

    The head reads the features' square roots and the network's points. Its middle layers are residual.
    """
    if weights is None:
        with np.load(HEAD) as shipped:
            return with_head(graph, dict(shipped))
    ops = ov.opset13

    def linear(values: Any, layer: int) -> Any:
        matrix, bias = (weights[f"{layer}.{name}"].astype(np.float32) for name in ("weight", "bias"))
        return ops.add(ops.matmul(values, matrix, False, True), bias[None])

    points, last = graph.get_results()[0].input_value(0), len(weights) // 2 - 1
    hidden = linear(ops.concat([ops.sqrt(pooled_features(graph)), points], 1), 0)
    for layer in range(1, last):
        hidden = ops.add(hidden, linear(ops.relu(hidden), layer))
    graph.add_outputs(linear(ops.relu(hidden), last).output(0))
    return graph
