"""A frame's hands as rows of the detections table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from handmill.collection import crops
from handmill.detection.tracking import TrackedHand
from handmill.filtering.scores import sharpness
from handmill.hand.camera import default_intrinsics
from handmill.media.frame import Frame
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import DETECTIONS, MESHED_DETECTIONS, to_table

Row = dict[str, Any]


def detection_rows(
    source: SourceRecord,
    frame: Frame,
    hands: Sequence[TrackedHand],
    focal_px: float | None = None,
    first_track: int = 0,
) -> Iterator[Row]:
    """The hands from left to right, which numbers their sample ids."""
    height, width = frame.bgr.shape[:2]
    K = default_intrinsics(width, height)
    if focal_px:
        K[0, 0] = K[1, 1] = focal_px
    seen = [tracked.hand.keypoints[tracked.hand.confidence > 0] for tracked in hands]
    for rank, index in enumerate(np.argsort([points[:, 0].mean() for points in seen], kind="stable")):
        hand, crop = hands[index].hand, crops.crop_around(seen[index], frame.bgr)
        pixels = crops.cut(frame.bgr, crop)
        yield {
            "sample_id": f"{source.id}-{frame.index:06d}-{rank}",
            "source_id": source.id,
            "source_uri": source.uri,
            "frame_index": frame.index,
            "timestamp": frame.timestamp,
            "width": width,
            "height": height,
            "track_id": first_track + hands[index].track_id,
            "is_left": hand.is_left,
            "detected_left": hand.is_left,
            "keypoints": hand.keypoints,
            "confidence": hand.confidence,
            "depth": np.full(21, np.nan) if hand.depth is None else hand.depth,
            "world": np.full((21, 3), np.nan) if hand.world is None else hand.world,
            "K": K,
            "image": crops.encode(pixels),
            "crop": crop,
            "origin": "detected",
            "sharpness": sharpness(pixels),
        }


def detection_table(rows: Sequence[Row]) -> pa.Table:
    schema = MESHED_DETECTIONS if rows and "vertices" in rows[0] else DETECTIONS
    return to_table(schema, {name: [row[name] for row in rows] for name in schema.names})
