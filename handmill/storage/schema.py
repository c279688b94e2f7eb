"""The columns of the dataset's tables, and their conversion from and to NumPy."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def floats(*shape: int) -> pa.DataType:
    """The type of a column whose rows are float32 arrays of this shape."""
    return pa.list_(floats(*shape[1:]), shape[0]) if shape else pa.float32()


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
    "keypoints": floats(21, 2),
    "confidence": floats(21),
    "visibility": floats(21),
    "K": floats(3, 3),
    "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
    "crop": floats(2, 3),
    "origin": pa.string(),
}
_HINTS = {
    "detected_left": pa.bool_(),
    "left_probability": pa.float32(),
    "depth": floats(21),
    "world": floats(21, 3),
    "spread": floats(21, 2),
    "focal_origin": pa.string(),
}
PARAMETERS = {
    "global_orient": floats(3),
    "hand_pose": floats(45),
    "betas": floats(10),
    "translation": floats(3),
}
_JOINTS = {"joints_3d": floats(21, 3), "joints_2d": floats(21, 2)}
MESH = {"vertices": floats(778, 3)}
# In the hands of a converted dataset: the joints before, by which the cap chooses the same hands as then.
ORIGINAL_JOINTS = "original_joints_3d"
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

# The columns that detection gives, that the fit adds or replaces, and that the filter adds.
DETECTED = _IDENTITY | _SEEN | _HINTS | {"sharpness": pa.float32()}
FITTED = {"valid": pa.bool_()} | PARAMETERS | _JOINTS | SCORES
REASON = {"reason": pa.string()}
DETECTIONS = pa.schema(DETECTED)
# Every fitted hand, kept or not. Further stages add columns, such as a network's own `vertices`.
HANDS = pa.schema(DETECTED | FITTED)
# What became of each row of HANDS: the filters' reason to drop it, a person's verdict, and the result.
OUTCOMES = pa.schema(
    (_IDENTITY | _SPLIT | SCORES)
    | {"origin": pa.string(), "reason": pa.string(), "verdict": pa.string(), "kept": pa.bool_()}
)
# The curated shards, to which users' stages add their columns too.
SAMPLES = pa.schema(
    _IDENTITY | _SPLIT | _SEEN | PARAMETERS | _JOINTS | MESH | SCORES,
    _DECODE_IMAGES,
)

_FRAME = {name: _IDENTITY[name] for name in ("source_id", "frame_index", "timestamp")}
# Every frame that was looked at for motion. A body is its left and right shoulder, elbow and wrist, each
# with its confidence. `bodies` is null where none was looked for.
FRAMES = pa.schema(_FRAME | {"shot": pa.int32(), "bodies": pa.list_(floats(6, 3)), "features": pa.binary()})
# Subtitles and chapters, as `kind` says.
TEXTS = pa.schema(
    {"source_id": pa.string(), "kind": pa.string(), "language": pa.string()}
    | {"start_s": pa.float64(), "end_s": pa.float64(), "text": pa.string()}
)
# Each person in each frame. An axis of length 2 is left, then right.
SEQUENCES = pa.schema(
    _FRAME
    | {"shot": pa.int32(), "person": pa.int32(), "episode": pa.int32()}
    | {"state": pa.list_(pa.uint8(), 2), "sample_id": pa.list_(pa.string(), 2)}
    | {"joints_3d": floats(2, 21, 3), "joints_2d": floats(2, 21, 2), "visibility": floats(2, 21)}
    | {"global_orient": floats(2, 3), "hand_pose": floats(2, 45), "translation": floats(2, 3)}
    | {"betas": floats(10), "uncertainty_mm": floats(2), "touching": pa.bool_(), "arms_2d": floats(2, 3, 2)}
    | {"width": pa.int32(), "height": pa.int32(), "K": floats(3, 3), "focal_origin": pa.string()}
    | {"camera": pa.string(), "world_from_camera": floats(4, 4)}
)


def to_table(schema: pa.Schema, columns: Mapping[str, Any], base: pa.Table | None = None) -> pa.Table:
    """A table of `schema` from arrays or lists.

    A column that is not among them comes from `base`. If `base` is older than the column, it stays blank.
    """
    given = {} if base is None else dict(zip(base.column_names, base.columns, strict=True))
    if base is not None:
        given |= {field.name: _blank(field.type, len(base)) for field in schema if field.name not in given}
    given |= columns
    return pa.table([_to_arrow(given[field.name], field.type) for field in schema], schema=schema)


def extended(schema: pa.Schema, columns: Mapping[str, pa.DataType]) -> pa.Schema:
    """The schema with those of the columns that it lacks, at its end."""
    added = [pa.field(name, kind) for name, kind in columns.items() if name not in schema.names]
    return pa.schema([*schema, *added], schema.metadata)


def types_of(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))


def to_numpy(table: pa.Table, name: str) -> np.ndarray:
    """A column as one array, such as (rows, 21, 2) for `keypoints`; for `image`, the JPEG bytes."""
    values, shape = table[name].combine_chunks(), [len(table)]
    if pa.types.is_struct(values.type):
        values = values.field("bytes")
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.flatten()
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)


def to_codes(
    column: pa.Array | pa.ChunkedArray, values: Sequence[str | None], kind: type = np.uint8
) -> np.ndarray:
    """Each row's place among the values, or 0 if it has none."""
    return np.array(pc.index_in(column, pa.array(values, pa.string())).fill_null(0), kind)


def _blank(kind: pa.DataType, rows: int) -> pa.Array:
    """Null, or for an array NaN throughout, since readers stumble over an array that is null as a whole."""
    if pa.types.is_fixed_size_list(kind):
        leaves = _blank(kind.value_type, rows * kind.list_size)
        is_float = pa.types.is_floating(leaves.type)
        return pa.FixedSizeListArray.from_arrays(
            leaves.fill_null(math.nan) if is_float else leaves, type=kind
        )
    return pa.nulls(rows, kind)


def _to_arrow(values: Any, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if kind == _SEEN["image"]:
        return pa.array([{"bytes": jpeg} for jpeg in values], kind)
    if not pa.types.is_fixed_size_list(kind):
        return pa.array(values, kind)
    array = np.asarray(values)
    inner = array.reshape(len(array) * kind.list_size, math.prod(array.shape[1:]) // kind.list_size)
    leaves = inner if pa.types.is_fixed_size_list(kind.value_type) else inner.ravel()
    return pa.FixedSizeListArray.from_arrays(_to_arrow(leaves, kind.value_type), type=kind)
