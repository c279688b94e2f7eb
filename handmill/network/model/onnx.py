"""The network as an ONNX file."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from handmill.detection.builtin import palms
from handmill.detection.builtin.landmarks import SIZE_PX
from handmill.detection.builtin.networks import read_graph
from handmill.detection.builtin.torch_networks import TorchNetwork
from handmill.detection.builtin.weights import PALM, weights_folder
from handmill.errors import UsageError
from handmill.network.model.network import MeshNetwork
from handmill.network.model.refiner import Reading
from handmill.network.model.trunk import TAPS, trunk_graph
from handmill.network.model.trunk_network import TrunkNetwork

Images = Float[Tensor, "batch 3 side side"]

_MEDIAPIPE = {"holds": "a network of MediaPipe Hands, by Google, under the Apache License 2.0"}


class _OnTimm(nn.Module):
    outputs = ("vertices", "joints")

    def __init__(self, network: MeshNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Images) -> tuple[Tensor, ...]:
        vertices = self.network(image).vertices
        return vertices, self.network.regressor @ vertices


class _OnTrunk(nn.Module):
    """Two looks at each view, one of them in a mirror."""

    outputs = ("vertices", "joints", "presence", "left_probability")

    def __init__(self, network: TrunkNetwork) -> None:
        super().__init__()
        self.network, self.trunk = network, TorchNetwork(trunk_graph(network.weights), "cpu")

    def forward(self, image: Images) -> tuple[Tensor, ...]:
        both = torch.stack([image, image.flip(3)], 1).flatten(0, 1)
        taps = dict(zip(TAPS, self.trunk.forward(_as_crops(both)), strict=True))
        reading, left_logits = self.network.read(taps)
        joints, spread, visibility, left_logits, presence = (
            each.unflatten(0, (-1, 2)) for each in (*reading, left_logits, taps["presence"][:, 0])
        )
        unmirrored = joints[:, 1] * joints.new_tensor([-1, 1, 1]) + joints.new_tensor([1, 0, 0])
        merged = Reading(torch.stack([joints[:, 0], unmirrored], 1), spread, visibility).merged()
        left_logit = (left_logits[:, 0] - left_logits[:, 1]) / 2
        x, y, z = (SIZE_PX * self.network(merged, left_logit > 0)).unbind(-1)
        vertices = torch.stack([x - 0.5, y - 0.5, z - z.mean(1, keepdim=True)], -1)
        return vertices, self.network.regressor @ vertices, presence.mean(1), left_logit.sigmoid()


class _Palms(nn.Module):
    """Each anchor's palm in the image's pixels: its centre, its wrist, its middle knuckle, and its side."""

    outputs = ("points", "side", "score")

    def __init__(self, weights: Path | None) -> None:
        super().__init__()
        self.network = TorchNetwork(read_graph(weights_folder(weights) / PALM), "cpu")
        anchors = np.concatenate([palms.anchor_grid(24, 2), palms.anchor_grid(12, 6)])
        self.anchors_px = torch.tensor(palms.SIZE_PX * anchors[:, None] - 0.5, dtype=torch.float32)

    def forward(self, image: Images) -> tuple[Tensor, ...]:
        boxes, logits = self.network.forward(_as_crops(image))
        offsets_px = boxes.unflatten(2, (9, 2))
        return (
            offsets_px[:, :, 0:5:2] + self.anchors_px,
            offsets_px[:, :, 1].amax(2),
            logits[..., 0].sigmoid(),
        )


def export_onnx(network: MeshNetwork, out: Path) -> Path | None:
    """docs/training.md has the input and outputs. Returns the palm network's file, if one goes with it."""
    if not find_spec("onnxscript"):
        raise UsageError('ONNX export needs the onnx extra: pip install ".[onnx]" in the clone')
    model, size_px, has_one_view = network.model, network.recipe.size_px, network.recipe.decoder == "mano"
    about = {
        "hand_model": model.name,
        "hand_model_sha256": model.sha256,
        "faces": json.dumps(model.faces.tolist()),
    }
    if not isinstance(network, TrunkNetwork):
        _write(_OnTimm(network), size_px, has_one_view, about, out)
        return None
    _write(_OnTrunk(network), size_px, has_one_view, about | _MEDIAPIPE, out)
    _write(_Palms(network.weights), palms.SIZE_PX, True, _MEDIAPIPE, beside := out.with_suffix(".palms.onnx"))
    return beside


def _write(
    module: _OnTimm | _OnTrunk | _Palms, size_px: int, has_one_view: bool, about: dict[str, str], out: Path
) -> None:
    """Skinning fixes the number of hands as it is traced, and then the file `has_one_view`."""
    example = torch.zeros(1 if has_one_view else 2, 3, size_px, size_px)
    module.eval()(example)  # what is cached on first use must be real tensors, not traced ones
    program = torch.onnx.export(
        module,
        (example,),
        output_names=module.outputs,
        dynamic_shapes=None if has_one_view else {"image": {0: torch.export.Dim("batch", max=2**12)}},
        dynamo=True,
        optimize=False,  # it would drop the tiny term that keeps a zero rotation finite
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.model.metadata_props.update(about)
    out.parent.mkdir(parents=True, exist_ok=True)
    program.save(out, external_data=False)


def _as_crops(image: Images) -> Float[Tensor, "batch side side 3"]:
    return image.flip(1).permute(0, 2, 3, 1)
