"""COCO keypoints on the crops, one hand an image, as mmpose's top-down hand models read them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from handmill.hand.affine import moved
from handmill.hand.skeleton import BONES, JOINT_NAMES
from handmill.sharing.formats.json_lists import split_files
from handmill.sharing.shards import Samples, rows
from handmill.stages import crops
from handmill.storage.folder import Folder

NAMES = ("images", "annotations")
_COLUMNS = ("sample_id", "image", "crop", "joints_2d", "vertices", "confidence", "is_left", "width", "height")
_HAND = {
    "id": 1,
    "name": "hand",
    "supercategory": "hand",
    "keypoints": JOINT_NAMES,
    "skeleton": (BONES + 1).tolist(),
}
_VISIBLE_CHANCE = 0.5


def write(sources: Iterable[Samples], out: Folder) -> None:
    constants = {
        "info": {"description": "Hand keypoints from handmill"},
        "licenses": [],
        "categories": [_HAND],
    }
    with split_files(out, "annotations/{}.json", constants) as lists:
        for samples in sources:
            images, annotations = lists[samples.source.split]
            for row in rows(samples, (*_COLUMNS, "visibility")):
                name = f"{samples.source.id}/{row['sample_id']}.jpg"
                out.write(f"images/{name}", row["image"], durable=False)
                image_id = images.add(file_name=name, width=crops.CROP_PX, height=crops.CROP_PX)
                annotations.add(image_id=image_id, **_annotation(row))


def _annotation(row: dict[str, Any]) -> dict[str, Any]:
    """A joint outside the frame or the crop is unlabelled. Where no visibility is known, doubt hides it."""
    joints, last_px = moved(row["joints_2d"], row["crop"]).astype(float).round(2), crops.CROP_PX - 1
    in_frame = (row["joints_2d"] >= -0.5) & (row["joints_2d"] <= (row["width"] - 0.5, row["height"] - 0.5))
    is_labelled = (in_frame & (joints >= 0) & (joints <= last_px)).all(axis=1)
    chance = np.where(np.isnan(row["visibility"]), row["confidence"], row["visibility"])
    visibility = np.where(chance >= _VISIBLE_CHANCE, 2, 1) * is_labelled
    triples = zip((joints * is_labelled[:, None] + 0.0).tolist(), visibility.tolist(), strict=True)
    outline = np.vstack([moved(row["vertices"][:, :2], row["crop"]), joints]).clip(0, last_px)
    corner, size = np.floor(outline.min(axis=0)), np.ceil(outline.max(axis=0)) - np.floor(outline.min(axis=0))
    return {
        "category_id": _HAND["id"],
        "keypoints": [value for (x, y), visible in triples for value in (x, y, visible)],
        "num_keypoints": int(is_labelled.sum()),
        "bbox": [*corner.tolist(), *size.tolist()],
        "area": float(size.prod()),
        "iscrowd": 0,
        "is_left": bool(row["is_left"]),
        "sample_id": row["sample_id"],
    }
