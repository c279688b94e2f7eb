"""The tar shards from which HaMeR and WiLoR train, and their entries for `datasets_tar.yaml`."""

import io
import json
import pickle
import re
from typing import Any, get_args

import numpy as np

from handmill.hand.affine import moved
from handmill.hand.rotations import mirrored_rotations
from handmill.sharing.formats.tars import Shards, split_shards
from handmill.sharing.geometry import pictured_joints
from handmill.sharing.job import Job
from handmill.sharing.shards import rows
from handmill.storage.folder import Folder
from handmill.storage.ledger import Split

_CONFIG = "datasets_tar.yaml"
NAMES = (*get_args(Split), _CONFIG)
_COLUMNS = (
    *("sample_id", "image", "crop", "width", "height", "is_left"),
    *("joints_2d", "joints_3d", "global_orient", "hand_pose", "betas"),
)
_BOX_PER_EXTENT = 2.0  # the `rescale_factor` of both demos
_SCALE_UNIT_PX = 200


def write(job: Job) -> None:
    is_mano = job.dataset.info.model.name == "MANO"
    with split_shards(job, "{}") as splits:
        for samples in job.samples():
            for row in rows(samples, _COLUMNS):
                extra_info = {"sample_id": row["sample_id"], "source_uri": samples.source.uri}
                hand = _labels(row) | _parameters(row, is_mano) | {"personid": 0, "extra_info": extra_info}
                files = {"jpg": row["image"], "data.pyd": _pickled([hand])}
                splits[samples.source.split].add(row["sample_id"], files)
    job.out.write(_CONFIG, "".join(_entry(job.out, *each) for each in splits.items()).encode())


def _labels(row: dict[str, Any]) -> dict[str, np.ndarray]:
    joints = moved(row["joints_2d"], row["crop"])
    low, high = joints.min(axis=0), joints.max(axis=0)
    return {
        "keypoints_2d": np.c_[joints, pictured_joints(row)],
        "keypoints_3d": np.c_[row["joints_3d"], np.ones(len(joints))],
        "center": (low + high) / 2,
        "scale": (high - low) * _BOX_PER_EXTENT / _SCALE_UNIT_PX,
        "right": np.array(not row["is_left"]),
    }


def _parameters(row: dict[str, Any], is_mano: bool) -> dict[str, np.ndarray]:
    """The loader mirrors a left hand's rotations, which ours are already. Another model's would be wrong."""
    rotations = np.r_[row["global_orient"], row["hand_pose"]]
    pose = mirrored_rotations(rotations) if row["is_left"] else rotations
    return {
        "hand_pose": pose if is_mano else np.zeros_like(pose),
        "betas": row["betas"] if is_mano else np.zeros_like(row["betas"]),
        "has_hand_pose": np.array(is_mano),
        "has_betas": np.array(is_mano),
    }


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """As float32, and from lists: NumPy 1, which their environments have, cannot read NumPy 2's own."""
        return (np.array, (value.tolist(), "float32")) if isinstance(value, np.ndarray) else NotImplemented


def _pickled(hands: list[dict[str, Any]]) -> bytes:
    _Pickler(content := io.BytesIO(), protocol=4).dump(hands)
    return content.getvalue()


def _entry(out: Folder, split: str | None, shards: Shards) -> str:
    """The loader expands braces, so those in the folder's name are escaped. A JSON string is one in YAML."""
    folder = re.sub(r"[\\{}]", r"\\\g<0>", out.uri)
    urls = json.dumps(f"{folder}/{shards.pattern}", ensure_ascii=False)
    name = f"handmill-{split}".upper()
    return f"{name}:\n  TYPE: ImageDataset\n  URLS: {urls}\n  epoch_size: {shards.samples}\n"
