"""The first stage: from frames to a table with one row for each hand."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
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
from handmill.threads import in_order

# A video is detected in parts, and each numbers its tracks from a multiple of this.
TRACKS_A_PART = 100_000
_FRAMES_AHEAD = 8
Row = dict[str, Any]


class Detect(Declaration, Detecting):
    """It takes its frames as a stream, since a table of a minute's pictures would fill the memory."""

    version = versions.DETECT
    columns = DETECTED
    device: Resource[str] = "cpu"

    def load_detector(self) -> Detector:
        return load_detector(
            self.detector,
            device=self.device,
            weights=self.weights,
            network=self.network,
            openpose_json=self.openpose_json,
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

        def rows_of(found: tuple[Frame, list[TrackedHand]]) -> list[Row]:
            if recorder:
                recorder.add(found[0], [each.hand for each in found[1]])
            return list(detection_rows(source, *found, part * TRACKS_A_PART))

        found = track_hands(recorder or self.load_detector(), path, frames)
        with ThreadPoolExecutor(1) as beside:  # so that a video of one part uses a second core too
            by_frame = in_order(beside, rows_of, found, _FRAMES_AHEAD) if recorder else map(rows_of, found)
            rows = chain.from_iterable(by_frame)
            while len(table := detection_table(list(islice(rows, ROW_GROUP)))) == ROW_GROUP:
                yield table
            yield table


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
