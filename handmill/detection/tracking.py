"""Follow the hands of any detector from frame to frame."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from handmill.detection.protocol import Detector, Hand
from handmill.detection.scenes import is_cut, thumbnail
from handmill.media.frame import Frame


@dataclass(frozen=True)
class TrackedHand:
    track_id: int
    hand: Hand


def track_hands(
    detector: Detector, video_path: Path, frames: Iterable[Frame]
) -> Iterator[tuple[Frame, list[TrackedHand]]]:
    """Yield every frame with its hands. Track ids count from 0; a cut or a gap ends a track."""
    ids = itertools.count()
    tracks: list[TrackedHand] = []
    before = None
    for frame, hands in detector.detect(video_path, frames):
        after = thumbnail(frame.bgr)
        if before is not None and is_cut(before, after):
            tracks = []
        before, previous, tracks = after, tracks, []
        for hand in hands:
            reach = 2 * np.ptp(hand.keypoints, axis=0).max()
            near = [
                track
                for track in previous
                if track.hand.is_left == hand.is_left
                and np.linalg.norm(track.hand.keypoints - hand.keypoints, axis=1).mean() < reach
            ]
            if near:
                previous = [track for track in previous if track is not near[0]]
            tracks.append(TrackedHand(near[0].track_id if near else next(ids), hand))
        yield frame, tracks
