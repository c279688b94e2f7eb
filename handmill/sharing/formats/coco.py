"""COCO keypoints on the crops, one hand an image, as mmpose's top-down hand models read them."""

from typing import Any

import numpy as np
from jaxtyping import Bool

from handmill.hand.affine import moved
from handmill.hand.occlusion import self_occluded
from handmill.hand.skeleton import BONES, JOINT_NAMES
from handmill.hand.topology import Faces
from handmill.sharing.formats.json_lists import split_files
from handmill.sharing.geometry import MESH_LABEL, camera_vertices, crop_intrinsics, pictured_joints
from handmill.sharing.job import Job
from handmill.sharing.shards import file_stem, rows
from handmill.stages.crops import CROP_PX

NAMES = ("images", "annotations")
_COLUMNS = (
    *("sample_id", "frame_index", "timestamp", "image", "crop", "width", "height"),
    *("is_left", "confidence", "visibility", *MESH_LABEL),
)
_HAND = {
    "id": 1,
    "name": "hand",
    "supercategory": "hand",
    "keypoints": JOINT_NAMES,
    "skeleton": (BONES + 1).tolist(),
}
_CONSTANTS = {"info": {"description": "Hand keypoints from handmill"}, "licenses": [], "categories": [_HAND]}
_VISIBLE_CHANCE = 0.5


def write(job: Job) -> None:
    with split_files(job.out, "annotations/{}.json", _CONSTANTS) as lists:
        for samples in job.samples():
            source = samples.source
            images, annotations = lists[source.split]
            for row in rows(samples, _COLUMNS):
                name = f"{source.id}/{file_stem(row['sample_id'])}.jpg"
                job.out.write(f"images/{name}", row["image"], durable=False)
                image_id = images.add(file_name=name, source_uri=source.uri, **_image(row))
                annotations.add(image_id=image_id, **_annotation(row, job.dataset.faces))


def _image(row: dict[str, Any]) -> dict[str, Any]:
    return {
        "width": CROP_PX,
        "height": CROP_PX,
        "frame_index": int(row["frame_index"]),
        "timestamp": float(row["timestamp"]),
        "K": _rounded(crop_intrinsics(row), 3),
        "crop": _rounded(row["crop"], 6),
    }


def _annotation(row: dict[str, Any], faces: Faces) -> dict[str, Any]:
    """A joint outside the frame or the crop is unlabelled."""
    joints, is_labelled = moved(row["joints_2d"], row["crop"]).astype(float).round(2), pictured_joints(row)
    visibility = np.where(_shows(row, faces), 2, 1) * is_labelled
    triples = zip((joints * is_labelled[:, None] + 0.0).tolist(), visibility.tolist(), strict=True)
    outline = np.vstack([moved(row["vertices"][:, :2], row["crop"]), joints]).clip(0, CROP_PX - 1)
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
        "joints_3d": _rounded(row["joints_3d"], 6),
    }


def _shows(row: dict[str, Any], faces: Faces) -> Bool[np.ndarray, " 21"]:
    """Where no visibility is stored, a joint is hidden if the mesh covers it or the detector doubts it."""
    chance = row["visibility"]
    if np.isnan(chance).any():
        is_covered = self_occluded(camera_vertices(row), row["joints_3d"], faces)
        chance = np.where(np.isnan(chance), row["confidence"] * ~is_covered, chance)
    return np.asarray(chance >= _VISIBLE_CHANCE)


def _rounded(array: np.ndarray, digits: int) -> Any:
    return array.astype(float).round(digits).tolist()
