"""Stored parameters as the smplx package takes them.

A stored left hand has the parameters of the right hand that it mirrors. smplx has a model for each side, so
there the model and the rotations are mirrored instead.
"""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import torch

from handmill.errors import UsageError
from handmill.hand.model import HandModel, as_model
from handmill.hand.rotations import mirrored_rotations
from handmill.hand.skinning import pose_joints

if TYPE_CHECKING:
    import smplx

Side = Literal["left", "right"]
# Samples as a table or as columns, or a sequence of the npz export.
Rows: TypeAlias = pa.Table | Mapping[str, Any]
Model = HandModel | Path | str | None

_SIDES: tuple[Side, Side] = ("left", "right")
_SIZES = {"global_orient": 3, "hand_pose": 45, "betas": 10, "translation": 3}
_MIRROR = np.array([-1, 1, 1], np.float32)
_SAME_JOINTS_M = 1e-4


class SmplxHand(NamedTuple):
    """`layer(**parameters).vertices` are the meshes in camera space, in metres."""

    layer: "smplx.MANO"
    parameters: dict[str, torch.Tensor]


def to_smplx(rows: Rows, side: Side, model: Model = None) -> SmplxHand:
    """An smplx layer for one side, and its parameters for the rows of that side, in their order.

    Args:
        rows: Samples, as a PyArrow table or a mapping of columns, or a sequence of the npz export.
        side: "left" or "right".
        model: The dataset's hand model: the path of MANO, or by default the open hand.

    Raises:
        UsageError: if no row is of that side, or the rows' `joints_3d` are not the model's.
    """
    model = as_model(model)
    if not len((parameters := _parameters(rows, side, model))["betas"]):
        raise UsageError(f"the rows have no {side} hand, and smplx takes no empty batch")
    return SmplxHand(smplx_layer(model, side), parameters)


def to_smplx_hand_poses(rows: Rows, model: Model) -> dict[str, torch.Tensor]:
    """`left_hand_pose` and `right_hand_pose`, for SMPL-X with `use_pca=False, flat_hand_mean=True`.

    SMPL-X has MANO's hands. With `model=None` the angles are the open hand's, which only resemble those.
    """
    model = as_model(model)
    return {f"{side}_hand_pose": _parameters(rows, side, model)["hand_pose"] for side in _SIDES}


def smplx_layer(model: HandModel, side: Side = "right") -> "smplx.MANO":
    """smplx always applies pose correctives: zeros, if the model has none."""
    try:
        import smplx
    except ImportError:
        raise UsageError('smplx is not installed; run pip install ".[smplx]" in the clone') from None

    signs = _MIRROR if side == "left" else np.abs(_MIRROR)
    correctives = np.zeros((778, 3, 135), np.float32) if model.posedirs is None else model.posedirs
    arrays = SimpleNamespace(
        v_template=model.v_template * signs,
        shapedirs=model.shapedirs * signs[:, None],
        posedirs=correctives * signs[:, None] * np.tile(np.outer(signs, signs).ravel(), 15),
        J_regressor=model.J_regressor,
        weights=model.weights,
        kintree_table=np.stack([model.parents, np.arange(16)]),
        f=model.faces[:, ::-1].copy() if side == "left" else model.faces,
        hands_components=np.eye(45),
        hands_mean=np.zeros(45),
    )
    with redirect_stdout(io.StringIO()):  # it warns of every hand model that it has only ten betas
        return smplx.MANO(
            "", side == "right", arrays, use_pca=False, flat_hand_mean=True, create_transl=False
        )


def _parameters(rows: Rows, side: Side, model: HandModel) -> dict[str, torch.Tensor]:
    own = _of_side(rows, side)
    if "joints_3d" in own:
        global_orient, hand_pose, betas, translation = (own[name] for name in _SIZES)
        joints = pose_joints(model, global_orient, hand_pose, betas, translation, side == "left")
        if (np.abs(joints - own["joints_3d"]) > _SAME_JOINTS_M).any():
            raise UsageError(
                f"these parameters do not give their joints in {model.name}: pass the dataset's own model, "
                "or change that with `handmill convert`"
            )
    if side == "left":
        own |= {name: mirrored_rotations(own[name]) for name in ("global_orient", "hand_pose")}
    return {name.replace("translation", "transl"): torch.tensor(own[name]) for name in _SIZES}


def _of_side(rows: Rows, side: Side) -> dict[str, np.ndarray]:
    if side not in _SIDES:
        raise UsageError(f"side must be 'left' or 'right', not {side!r}")
    names = set(rows.column_names if isinstance(rows, pa.Table) else rows.keys())
    if missing := [
        name for name in (*_SIZES, "state" if "state" in names else "is_left") if name not in names
    ]:
        raise UsageError(f"the rows lack {', '.join(missing)}")
    shapes = {name: (size,) for name, size in _SIZES.items()} | {"joints_3d": (21, 3)}
    columns = {name: _numbers(rows[name]) for name in shapes if name in names}
    if "state" in names:  # a sequence has both hands in each frame, and one shape
        own = {
            name: values.reshape(-1, 2, *shapes[name]) for name, values in columns.items() if name != "betas"
        }
        own = {name: values[:, _SIDES.index(side)] for name, values in own.items()}
        return own | {"betas": np.broadcast_to(columns["betas"], (len(own["hand_pose"]), 10))}
    is_own = _numbers(rows["is_left"]).reshape(-1) == (side == "left")
    return {name: values.reshape(-1, *shapes[name])[is_own] for name, values in columns.items()}


def _numbers(column: Any) -> np.ndarray:
    """Arrow and pandas give nested arrays as arrays of objects."""
    array = np.asarray(column)
    return np.array([_numbers(row) for row in array] if array.dtype == object else array, np.float32)
