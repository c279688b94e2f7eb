"""The first stage: from frames to a table with one row for each hand."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from handmill.detection.protocol import Detector
from handmill.detection.registry import load_detector
from handmill.detection.tracking import TrackedHand, track_hands
from handmill.filtering.scores import sharpness
from handmill.hand.camera import default_intrinsics
from handmill.media.frame import Frame
from handmill.settings import Detecting
from handmill.stages import crops, versions
from handmill.stages.frames import FrameRecorder
from handmill.stages.stage import Declaration, Resource
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import DETECTED, DETECTIONS, to_table
from handmill.storage.tables import ROW_GROUP

# A video is detected in parts, and each numbers its tracks from a multiple of this.
TRACKS_A_PART = 100_000
Row = dict[str, Any]


class Detect(Declaration, Detecting):
    """It takes its frames as a stream, since a table of a minute's pictures would fill the memory."""

    version = versions.DETECT
    columns = DETECTED
    device: Resource[str] = "cpu"

    def load_detector(self) -> Detector:
        return load_detector(
            self.detector, device=self.device, weights=self.weights, openpose_json=self.openpose_json
        )

    def __call__(
        self,
        source: SourceRecord,
        path: Path,
        frames: Iterable[Frame],
        part: int = 0,
        recorder: FrameRecorder | None = None,
    ) -> Iterator[pa.Table]:
        """The hands, a few at a time. `frames` are the photo at `path`, or one part of the video there."""
        rows: list[Row] = []
        for frame, hands in track_hands(self.load_detector(), path, frames):
            rows += detection_rows(source, frame, hands, part * TRACKS_A_PART)
            if recorder:
                recorder.add(frame, [each.hand for each in hands])
            if len(rows) >= ROW_GROUP:
                yield detection_table(rows)
                rows = []
        yield detection_table(rows)


def detection_rows(
    source: SourceRecord,
    frame: Frame,
    hands: Sequence[TrackedHand],
    first_track: int = 0,
) -> Iterator[Row]:
    """The hands from left to right, which numbers their sample ids."""
    height, width = frame.bgr.shape[:2]
    K = default_intrinsics(width, height, may_be_crop=source.kind == "photo")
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
            "left_probability": hand.left_probability,
            **hand.optional_arrays(),
            "K": K,
            "focal_origin": None,
            "image": crops.encode(pixels),
            "crop": crop,
            "origin": "detected",
            "sharpness": sharpness(pixels),
        }


def detection_table(rows: Sequence[Row]) -> pa.Table:
    return to_table(DETECTIONS, {name: [row[name] for row in rows] for name in DETECTIONS.names})
