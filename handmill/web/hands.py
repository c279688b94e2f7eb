"""Hands as the page draws them, read from the row groups that hold them."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from handmill.errors import UsageError
from handmill.filtering.thresholds import WITHHELD
from handmill.hand.affine import moved
from handmill.hand.model import HandModel
from handmill.reviewing.labels import corrected, label_vertices
from handmill.storage.reviews import Review
from handmill.storage.schema import SCORES, to_numpy
from handmill.storage.tables import take_rows
from handmill.web.index import Index

_FACTS = ["sample_id", "frame_index", "timestamp", "track_id", "is_left", "origin", "valid", *SCORES]
_ARRAYS = ("image", "crop", "K", "keypoints", "confidence", "joints_2d", "joints_3d")
_OF_SOURCE = {"id", "title", "uri", "uploader", "licence", "split", "sequences"}


def read_hands(index: Index, rows: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """The uncorrected rows of each batch in turn, ascending."""
    for batch, own, places in index.by_batch(rows):
        try:
            hands = pa.concat_tables(take_rows(index.dataset.folder, batch.file("hands"), places))
        except (OSError, pa.ArrowInvalid) as error:
            raise UsageError(f"cannot read {batch.file('hands')} ({error}); run handmill verify") from None
        if hands["sample_id"].to_pylist() != index.ids_of(own):
            raise UsageError("a run is changing these hands; try again in a moment")
        yield own, hands


def described(
    index: Index, model: HandModel | None, rows: np.ndarray, stored: pa.Table, review: Review
) -> Iterator[dict[str, Any]]:
    """Points are in crop pixels. `camera` takes camera space there, and `to_crop` the frame's pixels."""
    hands = corrected(stored, review.corrections)
    arrays = zip(*(to_numpy(hands, name) for name in _ARRAYS), strict=True)
    facts = (
        own | state
        for own, state in zip(hands.select(_FACTS).to_pylist(), index.states(rows, review), strict=True)
    )
    for row, hand, was_left, vertices, (jpeg, crop, K, keypoints, confidence, joints, joints_3d) in zip(
        rows, facts, stored["is_left"].to_pylist(), _meshes(model, hands), arrays, strict=True
    ):
        source = index.sources[index.source[row]]
        yield hand | {
            "source": source.model_dump(include=_OF_SOURCE),
            "can_correct": bool(jpeg and model) and source.kind != "depth",
            "edit": review.edit_of(hand["sample_id"]),
            "is_withheld": source.state in WITHHELD,
            "detected_left": was_left,
            "image": jpeg and jpeg_address(jpeg),
            "to_crop": crop,
            "camera": crop @ K,
            "keypoints": moved(np.where(confidence[:, None] > 0, keypoints, np.nan), crop),
            "joints": moved(joints, crop),
            "joints_3d": joints_3d,
            "vertices": None
            if vertices is None
            else as_base64(moved(vertices, crop).astype("<f4").tobytes()),
        }


def _meshes(model: HandModel | None, hands: pa.Table) -> list[np.ndarray | None]:
    if "vertices" in hands.column_names:
        meshes = to_numpy(hands, "vertices")
    elif model is None:
        return [None] * len(hands)
    else:
        with np.errstate(invalid="ignore"):
            meshes = label_vertices(model, hands)
    return [mesh if np.isfinite(mesh).all() else None for mesh in meshes]


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def jpeg_address(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{as_base64(jpeg)}"
