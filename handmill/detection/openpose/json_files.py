"""Which of OpenPose's JSON files belong to a video or a photo."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from handmill.errors import PermanentError

_FRAME_FILE = re.compile(r"(.+)_(\d{12})_keypoints\.json")
_USUAL_FOLDERS = ("json", "keypoints", "openpose", "openpose_json", "output", "output_json")
_ADVICE = "Name its --write_json folder with --openpose-json"


@dataclass(frozen=True, eq=False)
class KeypointFiles:
    """The files that OpenPose wrote for one video, which it knew as `name`. `numbers` ascend."""

    folder: Path
    name: str
    numbers: tuple[int, ...]

    def file(self, number: int) -> Path:
        return self.folder / f"{self.name}_{number:012}_keypoints.json"


def find_keypoint_files(video: Path, named: Path | None) -> KeypointFiles:
    """The one run that has the video's name or lies alone in a folder meant for it."""
    shared = _shared_folders(video, named)
    own = _own_folders(video, shared)
    runs = [run for run in _runs(shared + own) if run.name == video.stem] or _runs(own)
    if not runs and named is not None:
        runs = [run for run in _runs(sorted(named.iterdir())) if run.name == video.stem]
        if not runs and len(lone := _runs([named])) == 1:
            runs = [run for run in lone if not _has_neighbour(video, run.name)]
    _require_one([run.file(run.numbers[0]) for run in runs], video, named)
    return runs[0]


def find_photo_file(photo: Path, named: Path | None) -> Path:
    files = [folder / f"{photo.stem}_keypoints.json" for folder in _shared_folders(photo, named)]
    files = [file for file in files if file.is_file()]
    _require_one(files, photo, named)
    return files[0]


def _require_one(files: Sequence[Path], source: Path, named: Path | None) -> None:
    if not files:
        place = f"in {named}" if named else "beside it"
        raise PermanentError(f"no OpenPose output for {source.name} was found {place}. {_ADVICE}")
    if len(files) > 1:
        raise PermanentError(f"{files[0]} and {files[1]} could both be of {source.name}. {_ADVICE}")


def _shared_folders(source: Path, named: Path | None) -> list[Path]:
    return [named] if named else [source.parent, *(source.parent / name for name in _USUAL_FOLDERS)]


def _own_folders(video: Path, parents: Iterable[Path]) -> list[Path]:
    names = [video.stem, *(f"{video.stem}_{name}" for name in _USUAL_FOLDERS)]
    return [parent / name for parent in parents for name in names]


def _has_neighbour(video: Path, stem: str) -> bool:
    return any(path.stem == stem and path.is_file() for path in video.parent.iterdir())


def _runs(folders: Iterable[Path]) -> list[KeypointFiles]:
    distinct = dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir())
    return [run for folder in distinct for run in _list_runs(folder, folder.stat().st_mtime_ns)]


@functools.lru_cache(maxsize=64)
def _list_runs(folder: Path, modified_ns: int) -> list[KeypointFiles]:
    """Cached, since each part of a long video asks again."""
    numbers = defaultdict(list)
    for path in folder.iterdir():
        # macOS leaves a hidden twin of each file in archives.
        if (match := _FRAME_FILE.fullmatch(path.name)) and not path.name.startswith("._"):
            numbers[match[1]].append(int(match[2]))
    return [KeypointFiles(folder, name, tuple(sorted(numbers[name]))) for name in sorted(numbers)]
