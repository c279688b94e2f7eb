"""What a sequence needs of each frame besides its hands: its shot, its bodies and the scene's features."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from handmill.camera.features import FeatureTracker
from handmill.detection.protocol import Bodies, Detector, FindsBodies, Hand
from handmill.detection.scenes import Thumbnail
from handmill.detection.shots import change, is_jump
from handmill.media.frame import Frame
from handmill.storage.schema import FRAMES, to_table

_RECENT = 4
_MASKED_CONFIDENCE = 0.3


class FrameRecorder:
    """Takes the frames of one part of a video. `changes` decide the shots, once all parts have them."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._times: list[tuple[int, float]] = []
        self._bodies: list[Bodies | None] = []
        self._tracker, self._latest = FeatureTracker(), np.zeros((0, 6, 3), np.float32)
        self.changes: list[float] = []
        self.ends: list[Thumbnail] = []

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        """Stands in for the detector, and keeps its bodies. Each frame must then be added."""
        detector = self._detector
        found = (
            detector.detect_people(path, frames)
            if isinstance(detector, FindsBodies)
            else ((*each, None) for each in detector.detect(path, frames))
        )
        for frame, hands, bodies in found:
            self._bodies.append(bodies)
            yield frame, hands

    def add(self, frame: Frame, hands: Sequence[Hand]) -> None:
        now = change(self.ends[1], frame.thumbnail) if self.ends else 0.0
        may_be_cut = not self.ends or bool(is_jump(now, max(self.changes[-_RECENT:])))
        self.changes.append(now)
        self.ends = [*(self.ends[:1] or [frame.thumbnail]), frame.thumbnail]
        if (seen := self._bodies[len(self._times)]) is not None:
            self._latest = seen
        self._times.append((frame.index, frame.timestamp))
        bodies = np.where(self._latest[..., 2:] > _MASKED_CONFIDENCE, self._latest[..., :2], np.nan)
        self._tracker.add(
            frame, [hand.keypoints[hand.confidence > 0] for hand in hands], list(bodies), may_be_cut
        )

    def table(self, source_id: str) -> pa.Table:
        """With every frame in shot 0."""
        indices, timestamps = zip(*self._times, strict=True)
        columns = {
            "source_id": [source_id] * len(indices),
            "frame_index": indices,
            "timestamp": timestamps,
            "shot": np.zeros(len(indices), np.int32),
            "bodies": [None if each is None else each.tolist() for each in self._bodies],
            "features": self._tracker.finish(),
        }
        return to_table(FRAMES, columns)
