"""A run's one file: tensors and a JSON description, in safetensors' format, so loading runs no code."""

import hashlib
import io
import json
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from jaxtyping import Int64
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from handmill.detection.builtin.head import HEAD
from handmill.detection.builtin.weights import LANDMARKS, SHA256
from handmill.errors import UsageError
from handmill.hand.model import find_model, load_model
from handmill.network.model.network import MeshNetwork
from handmill.network.model.timm_network import TimmNetwork
from handmill.network.model.trunk_network import TrunkNetwork
from handmill.network.settings import Recipe

CHECKPOINT = "checkpoint.safetensors"
FORMAT_VERSION = 2
_KEY = "handmill"
log = logging.getLogger(__name__)


class Point(BaseModel):
    """The mean losses since the previous point, and the errors on the validation split in view pixels."""

    step: int
    losses: dict[str, float]
    val_error_px: float | None = None
    val_mean_mesh_error_px: float | None = None


class ModelName(BaseModel, from_attributes=True):
    """`stored_path` is where version 1 had MANO. It is read, and never written."""

    name: str
    sha256: str
    licence: str
    stored_path: Path | None = Field(None, exclude=True)


class Description(BaseModel):
    """It holds no path: `datasets` are the names of their folders. `scaler` is float16's scaling state.

    A network on the trunk holds none of the trunk's weights, and names their file by `trunk_sha256`.
    `recent_loss` is for the log of a run under way.
    """

    format_version: int = FORMAT_VERSION
    hand_model: ModelName
    recipe: Recipe
    trunk_sha256: str | None = None
    datasets: list[str]
    rows_checksum: int | None
    samples: int
    steps: int
    step: int = 0
    history: list[Point] = []
    scaler: dict[str, Any] = {}
    recent_loss: float | None = Field(None, exclude=True)

    @property
    def is_finished(self) -> bool:
        return self.step >= self.steps

    @property
    def warning(self) -> str:
        stopped = f"This run is unfinished: it is at step {self.step:,} of {self.steps:,}."
        return "" if self.is_finished else f"{stopped} Its train command goes on from there."

    @property
    def headline(self) -> str:
        line = f"Step {self.step:,} of {self.steps:,}, on {self.samples:,} samples."
        if self.recent_loss is not None:
            line += f" Loss: {self.recent_loss:.3g}."
        if checks := [point for point in self.history if point.val_error_px is not None]:
            error_px, baseline_px = checks[-1].val_error_px, checks[-1].val_mean_mesh_error_px
            line += (
                f" Validation error: {error_px:.1f} view pixels, against {baseline_px:.1f} for the mean mesh."
            )
        return line


@dataclass
class Checkpoint:
    """`sources` are hashes of the ids trained on. `optimiser` is Adam's state, by parameter number."""

    description: Description
    network: MeshNetwork
    sources: Int64[np.ndarray, " sources"]
    optimiser: dict[int, dict[str, Tensor]]

    @classmethod
    def load(
        cls, run: Path, model_path: Path | None = None, weights: Path | None = None, *, warn: bool = True
    ) -> "Checkpoint":
        """`run` is the folder or the file. The other paths are as `Loading` has them."""
        description = read_description(run)
        if warn and description.warning:
            log.warning(description.warning)
        if description.trunk_sha256 not in (None, SHA256[LANDMARKS]):
            raise UsageError(f"{run} was trained on another {LANDMARKS} than this handmill's")
        named = description.hand_model
        model = load_model(model_path) if model_path else find_model(named.sha256, named.stored_path)
        if model.sha256 != named.sha256:
            raise UsageError(
                f"{run} was trained with {named.name} ({named.sha256[:12]}), "
                f"not with {model.name} ({model.sha256[:12]}); name that model with --model"
            )
        with safe_open(
            checkpoint_file(run), "pt"
        ) as file:  # copies, since Windows cannot replace a mapped file
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        levels = [faces.numpy() for _, faces in sorted(_under("levels.", tensors).items())]
        recipe = description.recipe
        network = (
            TrunkNetwork(recipe, model, levels, weights)
            if recipe.head == "trunk"
            else TimmNetwork(recipe, model, levels)
        )
        network.load_state_dict(_under("network.", tensors))
        optimiser: dict[int, dict[str, Tensor]] = {}
        for name, tensor in _under("optimiser.", tensors).items():
            number, _, moment = name.partition(".")
            optimiser.setdefault(int(number), {})[moment] = tensor
        return cls(description, network.eval(), tensors["sources"].numpy(), optimiser)

    def save(self, run: Path) -> None:
        """Replace the file in one step. A finished run keeps no optimiser."""
        tensors = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UsageError("the training has diverged; try a lower --learning-rate, with another --out")
        tensors |= {f"levels.{level}": torch.tensor(faces) for level, faces in enumerate(self.network.levels)}
        tensors["sources"] = torch.tensor(self.sources)
        for number, state in ({} if self.description.is_finished else self.optimiser).items():
            tensors |= {f"optimiser.{number}.{moment}": tensor for moment, tensor in state.items()}
        packed = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        if self.description.is_finished:
            self.save_head(run)
        _replace(run / CHECKPOINT, save(packed, {_KEY: self.description.model_dump_json()}))

    def save_head(self, run: Path) -> None:
        """The 3D stage, if the network has one, as the built-in detector takes it."""
        if isinstance(self.network, TrunkNetwork):
            np.savez(arrays := io.BytesIO(), allow_pickle=False, **self.network.head.weights())
            _replace(run / HEAD.name, arrays.getvalue())


def _replace(path: Path, content: bytes) -> None:
    with (partial := path.with_name(f".{path.name}.partial")).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file)
    partial.replace(path)


def read_description(run: Path) -> Description:
    file_path = checkpoint_file(run)
    try:
        with safe_open(file_path, "pt") as file:
            stored = json.loads(file.metadata()[_KEY])
        if (version := stored.get("format_version", 1)) <= FORMAT_VERSION:
            return Description.model_validate(_from_version_1(stored) if version == 1 else stored)
    except (SafetensorError, ValueError, TypeError, KeyError, AttributeError):
        raise UsageError(f"{file_path} is damaged, or is not handmill's") from None
    raise UsageError(f"{file_path} has format version {version}, which needs a newer handmill")


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """It held paths, and a digest of the shards' bytes, which changes when a dataset is migrated."""
    return stored | {
        "hand_model": stored["hand_model"] | {"stored_path": stored["hand_model"]["path"]},
        "datasets": [PureWindowsPath(each).name for each in stored["datasets"]],
        "rows_checksum": None,
    }


def source_hashes(source_ids: Iterable[str]) -> Int64[np.ndarray, " sources"]:
    """Enough to recognise a source, without naming it in a file that may be shared."""
    return np.frombuffer(b"".join(hashlib.sha256(each.encode()).digest()[:8] for each in source_ids), "<i8")


def checkpoint_file(run: Path) -> Path:
    run = run.expanduser()
    if not (file := run if run.is_file() else run / CHECKPOINT).is_file():
        raise UsageError(f"{run} is not a training run: it has no {CHECKPOINT}")
    return file


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
