"""A hand model in MANO's array layout: the built-in open hand, or the user's MANO.

A model is a right hand in metres, flat at rest, with its fingers along -x, its palm facing -y and its
thumb towards +z. Its 16 joints are the wrist, then three each for index, middle, little, ring and thumb.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int

from handmill.errors import UsageError
from handmill.hand.mano import PARENTS, read_mano
from handmill.local_paths import recall, remember

OPEN_HAND = Path(__file__).parent / "assets" / "open_hand.npz"
MANO_LICENCE = "MANO licence (non-commercial; https://mano.is.tue.mpg.de/license.html)"

# Takes the model's 16 joints, followed by the tips from thumb to little finger, to OpenPose order.
TO_OPENPOSE = (0, 13, 14, 15, 16, 1, 2, 3, 17, 4, 5, 6, 18, 10, 11, 12, 19, 7, 8, 9, 20)


@dataclass(frozen=True, eq=False, repr=False)
class HandModel:
    """The arrays of a model, under MANO's names.

    `sha256` covers the arrays, not the file that held them. `tips` are the fingertips' vertices, from thumb
    to little finger. `poses` are the `hand_pose` values that the model was learnt from, if it has any.
    `path` is where MANO was read from; it names the user, so it belongs in no dataset or checkpoint.
    """

    name: str
    sha256: str
    licence: str
    v_template: Float32[np.ndarray, "778 3"]
    shapedirs: Float32[np.ndarray, "778 3 10"]
    posedirs: Float32[np.ndarray, "778 3 135"] | None
    J_regressor: Float32[np.ndarray, "16 778"]
    weights: Float32[np.ndarray, "778 16"]
    parents: Int[np.ndarray, "16"]
    faces: Int[np.ndarray, "1538 3"]
    tips: Int[np.ndarray, "5"]
    poses: Float32[np.ndarray, "poses 45"] | None
    path: Path | None = None

    @cached_property
    def joint_template(self) -> Float32[np.ndarray, "16 3"]:
        """The joints at rest when all betas are zero."""
        return np.einsum("jv,vx->jx", self.J_regressor, self.v_template, dtype=float).astype(np.float32)

    @cached_property
    def joint_shapedirs(self) -> Float32[np.ndarray, "16 3 10"]:
        """How each beta moves the joints at rest."""
        return np.einsum("jv,vxb->jxb", self.J_regressor, self.shapedirs, dtype=float).astype(np.float32)

    @cached_property
    def joint_regressor(self) -> Float32[np.ndarray, "21 778"]:
        """The joints of a mesh, in OpenPose order (Kulon et al., equation 3)."""
        tips = np.eye(len(self.v_template), dtype=np.float32)[self.tips]
        return np.concatenate([self.J_regressor, tips])[list(TO_OPENPOSE)]

    def __repr__(self) -> str:
        return f"HandModel({self.name!r}, sha256={self.sha256[:12]}...)"


def load_model(path: Path | None = None) -> HandModel:
    """The built-in open hand, or MANO from its downloaded zip, that zip's folder or MANO_RIGHT.pkl."""
    model = _read(None if path is None else Path(path).expanduser().absolute())
    if model.path and recall(model.sha256) != model.path:
        remember({model.sha256: model.path})
    return model


def as_model(model: HandModel | Path | str | None) -> HandModel:
    """From any form in which a caller may name a model."""
    return model if isinstance(model, HandModel) else load_model(None if model is None else Path(model))


def find_model(sha256: str, hint: Path | None = None) -> HandModel:
    """The model with that hash: the open hand, or MANO where this user last loaded it from, or at `hint`."""
    if load_model().sha256 == sha256:
        return load_model()
    for path in (recall(sha256), hint):
        with suppress(UsageError):
            if (model := load_model(path)).sha256 == sha256:
                return model
    raise UsageError(f"cannot find the MANO model {sha256[:12]}; name its file with --model")


@cache
def _read(path: Path | None) -> HandModel:
    if path:
        return _from_arrays("MANO", MANO_LICENCE, read_mano(path), path)
    with np.load(OPEN_HAND) as arrays:
        return _from_arrays("open hand", "Apache-2.0", arrays, None)


def _from_arrays(name: str, licence: str, stored: Mapping[str, np.ndarray], path: Path | None) -> HandModel:
    arrays = {
        key: np.ascontiguousarray(array, "<i8" if key in ("faces", "tips") else "<f4")
        for key, array in sorted(stored.items())
    }
    # The poses are the result of arithmetic, whose last digit may differ between machines.
    content = b"".join(array.tobytes() for key, array in arrays.items() if key != "poses")
    return HandModel(
        name=name,
        sha256=hashlib.sha256(content).hexdigest(),
        licence=licence,
        parents=np.array(PARENTS),
        posedirs=arrays.pop("posedirs", None),
        poses=arrays.pop("poses", None),
        path=path,
        **arrays,
    )
