"""Hands read from the files that OpenPose's `--write_json` left."""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from handmill.detection.catalogue import OPENPOSE
from handmill.detection.openpose.bindings import hands_from
from handmill.detection.openpose.json_files import KeypointFiles, find_keypoint_files, find_photo_file
from handmill.detection.protocol import Bodies, Hand
from handmill.errors import PermanentError, UsageError
from handmill.media.frame import Frame
from handmill.media.probing import probe

_LEFT, _RIGHT, _BODY = "hand_left_keypoints_2d", "hand_right_keypoints_2d", "pose_keypoints_2d"
_ARMS = [5, 2, 6, 3, 7, 4]  # the same in BODY_25, COCO and MPI
_NOT_A_NUMBER = re.compile(r"-?\b(nan|inf)\b(\(ind\))?")

Person = dict[str, np.ndarray]


class OpenPoseJsonDetector:
    info = OPENPOSE.model_copy(update={"name": "openpose-json"})

    def __init__(self, folder: Path | None) -> None:
        if folder is not None and not folder.is_dir():
            raise UsageError(f"--openpose-json names {folder}, which is not a folder")
        self._folder = folder

    def detect(self, path: Path, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Hand]]]:
        if cv2.haveImageReader(str(path)):
            file = find_photo_file(path, self._folder)
            _require_hands([file], file)
            yield from ((frame, _read_hands(file, frame)) for frame in frames)
            return
        run = find_keypoint_files(path, self._folder)
        _check(run, path, path.stat().st_mtime_ns)
        for frame in frames:
            yield frame, _read_hands(run.file(frame.index), frame) if frame.index >= run.numbers[0] else []

    def detect_people(
        self, path: Path, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, list[Hand], Bodies | None]]:
        run = find_keypoint_files(path, self._folder)
        for frame, hands in self.detect(path, frames):
            yield frame, hands, _read_bodies(run.file(frame.index)) if frame.index >= run.numbers[0] else None


@functools.lru_cache(maxsize=16)
def _check(run: KeypointFiles, video: Path, modified_ns: int) -> None:
    """A file's number is its frame only if the numbers end with the video. Checked once for all parts."""
    _require_hands(map(run.file, run.numbers), run.folder)
    first, last = run.numbers[0], run.numbers[-1]
    if len(run.numbers) <= last - first:
        gap = next(number for number, present in enumerate(run.numbers, first) if number != present)
        raise PermanentError(
            f"{run.file(gap)} is missing: OpenPose's output must have a file for every frame"
        )
    if last != (video_last := len(probe(video).timestamps) - 1):
        raise PermanentError(
            f"the frame numbers do not line up: {run.folder} has frames {first} to {last}, and the video has "
            f"0 to {video_last}. OpenPose stopped early, or saw another cut or frame rate of the video"
        )


def _require_hands(files: Iterable[Path], place: Path) -> None:
    has_people = False
    for file in files:
        for person in _read_people(file):
            if len(person[_LEFT]) or len(person[_RIGHT]):
                return
            has_people = True
    if has_people:
        raise PermanentError(f"{place} has people but no hand keypoints: OpenPose was run without --hand")


def _read_hands(file: Path, frame: Frame) -> list[Hand]:
    hands = []
    for person in _read_people(file):
        _require_pixels(person, file, frame)
        for key in (_LEFT, _RIGHT):
            hands += hands_from(person[key].reshape(-1, 21, 3), is_left=key == _LEFT)
    return hands


def _read_bodies(file: Path) -> Bodies:
    arms = [person[_BODY][_ARMS] for person in _read_people(file) if len(person[_BODY]) > max(_ARMS)]
    bodies = np.reshape(arms, (-1, 6, 3))
    bodies[~np.isfinite(bodies).all(axis=2)] = 0
    return bodies[bodies[..., 2].any(axis=1)].clip(max=(np.inf, np.inf, 1))


def _require_pixels(person: Person, file: Path, frame: Frame) -> None:
    """A hand may reach past the frame, but OpenPose finds body joints only inside it."""
    height, width = frame.bgr.shape[:2]
    if (person[_BODY][:, :2] > 1.05 * np.array([width, height])).any():
        raise PermanentError(
            f"{file} has joints outside the {width}x{height} frame: it is of a larger picture"
        )
    if 0 < np.abs(np.nan_to_num(np.concatenate(list(person.values()))[:, :2])).max(initial=0) < 2:
        raise PermanentError(f"{file} is not in pixels: run OpenPose without --keypoint_scale")


def _read_people(file: Path) -> list[Person]:
    try:
        people = json.loads(_NOT_A_NUMBER.sub("NaN", file.read_text("utf-8-sig")))["people"]
        rows = [
            {key: np.array(p.get(key, []), float).reshape(-1, 3) for key in (_LEFT, _RIGHT, _BODY)}
            for p in people
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise PermanentError(f"{file} cannot be read as OpenPose's output ({error})") from error
    if any(len(person[key]) not in (0, 21) for person in rows for key in (_LEFT, _RIGHT)):
        raise PermanentError(f"{file} has a hand without 21 joints")
    return rows
