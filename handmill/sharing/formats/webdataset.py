"""WebDataset shards. A sample is its crop, its arrays as `.npz`, and its other columns as `.json`."""

import io
import json
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from handmill.hand.affine import moved
from handmill.sharing.formats.tars import split_shards
from handmill.sharing.geometry import crop_intrinsics
from handmill.sharing.job import Job
from handmill.storage.layout import FACES
from handmill.storage.ledger import Split
from handmill.storage.schema import SAMPLES, extended, to_numpy, to_table, types_of

_INDEX = "shards.json"
NAMES = (*get_args(Split), FACES, _INDEX)


def write(job: Job) -> None:
    with split_shards(job, "{}") as splits:
        for samples in job.samples():
            for table in samples.tables():
                for sample_id, files in _files(table):
                    splits[samples.source.split].add(sample_id, files)
    job.out.write(FACES, job.dataset.folder.read(FACES))
    index = {
        "model": job.dataset.info.model.model_dump(),
        "splits": {split: {"urls": each.pattern, "samples": each.samples} for split, each in splits.items()},
    }
    job.out.write(_INDEX, json.dumps(index, indent=1).encode())


def _files(stored: pa.Table) -> Iterator[tuple[str, dict[str, bytes]]]:
    """With the columns of users' stages. One that a shard is too old for is blank."""
    table = to_table(extended(stored.schema, types_of(SAMPLES)), {}, base=stored)
    arrays = {field.name: to_numpy(table, field.name) for field in table.schema if _is_array(field.type)}
    others = table.drop_columns(["image", *arrays]).to_pylist()
    for row, (jpeg, facts) in enumerate(zip(to_numpy(table, "image"), others, strict=True)):
        npz = _npz({name: values[row] for name, values in arrays.items()})
        text = to_json(facts, inf_nan_mode="null", bytes_mode="base64")
        yield facts["sample_id"], {"jpg": jpeg, "npz": npz, "json": text}


def _is_array(kind: pa.DataType) -> bool:
    if not pa.types.is_fixed_size_list(kind):
        return False
    return pa.types.is_floating(inner := kind.value_type) or pa.types.is_integer(inner) or _is_array(inner)


def _npz(arrays: dict[str, Any]) -> bytes:
    on_crop: dict[str, Any] = {
        "crop_joints_2d": moved(arrays["joints_2d"], arrays["crop"]),
        "crop_vertices": moved(arrays["vertices"], arrays["crop"]),
        "crop_K": crop_intrinsics(arrays).astype(np.float32),
    }
    np.savez(content := io.BytesIO(), **on_crop | arrays)
    return content.getvalue()
