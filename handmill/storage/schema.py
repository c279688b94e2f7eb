"""The columns of the dataset's tables, and their conversion from and to NumPy.

Never `take` from a slice of a table, or `filter` one: PyArrow 27 then returns other rows' nested arrays.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa


def _floats(*shape: int) -> pa.DataType:
    return pa.list_(_floats(*shape[1:]), shape[0]) if shape else pa.float32()


_IDENTITY = {
    "sample_id": pa.string(),
    "source_id": pa.string(),
    "source_uri": pa.string(),
    "frame_index": pa.int64(),
    "timestamp": pa.float64(),
    "width": pa.int32(),
    "height": pa.int32(),
    "track_id": pa.int64(),
    "is_left": pa.bool_(),
}
_SEEN = {
    "keypoints": _floats(21, 2),
    "confidence": _floats(21),
    "K": _floats(3, 3),
    "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
    "crop": _floats(2, 3),
    "origin": pa.string(),
}
_HINTS = {"detected_left": pa.bool_(), "depth": _floats(21), "world": _floats(21, 3)}
PARAMETERS = {
    "global_orient": _floats(3),
    "hand_pose": _floats(45),
    "betas": _floats(10),
    "translation": _floats(3),
}
_JOINTS = {"joints_3d": _floats(21, 3), "joints_2d": _floats(21, 2)}
_MESH = _floats(778, 3)
SCORES = dict.fromkeys(
    (
        "mean_confidence",
        "joint_confidence",
        "reprojection_error",
        "size_px",
        "sharpness",
        "outside",
        "implausibility",
        "uncertainty_mm",
    ),
    pa.float32(),
)
_SPLIT = {"split": pa.string()}
_DECODE_IMAGES = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})}

# What a detector found, before the fit.
DETECTIONS = pa.schema(_IDENTITY | _SEEN | _HINTS | {"sharpness": pa.float32()})
# Every fitted hand, kept or not.
HANDS = pa.schema(_IDENTITY | _SEEN | _HINTS | {"valid": pa.bool_()} | PARAMETERS | _JOINTS | SCORES)
# Both with meshes that no parameters give: a network's, or those of a model that is not at hand.
MESHED_DETECTIONS, MESHED_HANDS = (each.append(pa.field("vertices", _MESH)) for each in (DETECTIONS, HANDS))
# What became of each row of HANDS: the filters' reason to drop it, a person's verdict, and the result.
OUTCOMES = pa.schema(
    _IDENTITY
    | _SPLIT
    | SCORES
    | {"origin": pa.string(), "reason": pa.string(), "verdict": pa.string(), "kept": pa.bool_()}
)
# The curated shards.
SAMPLES = pa.schema(
    _IDENTITY | _SPLIT | _SEEN | PARAMETERS | _JOINTS | {"vertices": _MESH} | SCORES, _DECODE_IMAGES
)


def to_table(schema: pa.Schema, columns: Mapping[str, Any], base: pa.Table | None = None) -> pa.Table:
    """A table of `schema` from arrays or lists; a column that is not among them comes from `base`."""
    given = {} if base is None else dict(zip(base.column_names, base.columns, strict=True))
    given |= columns
    return pa.table([_to_arrow(given[field.name], field.type) for field in schema], schema=schema)


def to_numpy(table: pa.Table, name: str) -> np.ndarray:
    """A column as one array, such as (rows, 21, 2) for `keypoints`; for `image`, the JPEG bytes."""
    values, shape = table[name].combine_chunks(), [len(table)]
    if pa.types.is_struct(values.type):
        values = values.field("bytes")
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.flatten()
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)


def _to_arrow(values: Any, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if pa.types.is_struct(kind):
        return pa.array([{"bytes": jpeg} for jpeg in values], kind)
    if not pa.types.is_fixed_size_list(kind):
        return pa.array(values, kind)
    array = np.asarray(values, np.float32)
    inner = array.reshape(len(array) * kind.list_size, math.prod(array.shape[1:]) // kind.list_size)
    leaves = inner if pa.types.is_fixed_size_list(kind.value_type) else inner.ravel()
    return pa.FixedSizeListArray.from_arrays(_to_arrow(leaves, kind.value_type), type=kind)
