"""The network as one ONNX file."""

from importlib.util import find_spec
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor, nn

from handmill.errors import UsageError
from handmill.network.model.network import MeshNetwork


class _MeshAndJoints(nn.Module):
    def __init__(self, network: MeshNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Float[Tensor, "batch 3 side side"]) -> tuple[Tensor, Tensor]:
        vertices = self.network(image).vertices
        return vertices, self.network.regressor @ vertices


def export_onnx(network: MeshNetwork, out: Path) -> None:
    """Its input is `image`, a batch of views; its outputs are `vertices` and `joints`, in their pixels."""
    if not find_spec("onnxscript"):
        raise UsageError('ONNX export needs the onnx extra: pip install ".[onnx]" in the clone')
    has_one_view = network.recipe.decoder == "mano"  # skinning fixes the number of hands as it is traced
    example = torch.zeros(1 if has_one_view else 2, 3, network.recipe.size_px, network.recipe.size_px)
    network.in_views(example)  # what is cached on first use must be real tensors, not traced ones
    program = torch.onnx.export(
        _MeshAndJoints(network).eval(),
        (example,),
        output_names=["vertices", "joints"],
        dynamic_shapes=None if has_one_view else {"image": {0: torch.export.Dim("batch", max=2**20)}},
        dynamo=True,
        optimize=False,  # it would drop the tiny term that keeps a zero rotation finite
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.model.metadata_props.update(hand_model=network.model.name, hand_model_sha256=network.model.sha256)
    out.parent.mkdir(parents=True, exist_ok=True)
    program.save(out, external_data=False)
