"""The network as one ONNX file."""

from importlib.util import find_spec
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handmill.errors import UsageError
from handmill.network.network import MeshNetwork


class _MeshAndJoints(nn.Module):
    regressor: Tensor

    def __init__(self, network: MeshNetwork) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("regressor", torch.from_numpy(network.joint_regressor))

    def forward(self, image: Float[Tensor, "batch 3 side side"]) -> tuple[Tensor, Tensor]:
        vertices = self.network(image).vertices
        return vertices, self.regressor @ vertices


def export_onnx(network: MeshNetwork, out: Path) -> None:
    """Its input is `image`, any number of views; its outputs are `vertices` and `joints`, in their pixels."""
    if not find_spec("onnxscript"):
        raise UsageError('ONNX export needs the onnx extra: pip install ".[onnx]" in the clone')
    side = network.recipe.size_px
    program = torch.onnx.export(
        _MeshAndJoints(network).eval(),
        (torch.zeros(2, 3, side, side),),
        output_names=["vertices", "joints"],
        dynamic_shapes={"image": {0: torch.export.Dim("batch")}},
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.model.metadata_props.update(hand_model=network.model.name, hand_model_sha256=network.model.sha256)
    out.parent.mkdir(parents=True, exist_ok=True)
    program.save(out, external_data=False)
