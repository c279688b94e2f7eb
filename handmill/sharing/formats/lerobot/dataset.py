"""The folder's tables and descriptions."""

import json
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handmill.errors import UsageError
from handmill.sharing.formats.lerobot.episodes import Episode, Episodes
from handmill.sharing.formats.lerobot.features import VECTORS
from handmill.sharing.formats.lerobot.statistics import Statistics
from handmill.sharing.formats.lerobot.videos import VideoFormat
from handmill.sharing.job import Job
from handmill.storage.folder import Folder
from handmill.storage.schema import floats, to_table
from handmill.storage.tables import write_tables

NAMES = ("meta", "data", "videos")
_CAMERA = "observation.images.camera"
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES_PATH = "meta/episodes/chunk-000/file-000.parquet"
_CHUNK_FILES = 1000
_FILE_FRAMES = 50_000  # about 100 MB
_SCALARS = {"timestamp": "float32"} | dict.fromkeys(
    ("frame_index", "episode_index", "index", "task_index", "source_frame_index"), "int64"
)
_FRAMES = pa.schema(
    {name: floats(len(names)) if names[1:] else floats() for name, names in VECTORS.items()}
    | {name: pa.type_for_alias(kind) for name, kind in _SCALARS.items()}
)
# LeRobot reads the tasks with pandas, and wants their texts as the index.
_INDEX = {
    "name": "task",
    "field_name": "task",
    "pandas_type": "unicode",
    "numpy_type": "object",
    "metadata": None,
}
_TASKS = pa.schema(
    {"task_index": pa.int64(), "task": pa.string()},
    {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": [_INDEX]})},
)


def write(job: Job) -> None:
    video = VideoFormat.commonest(job.sequences())
    episodes = Episodes(job, video, lambda clip: _VIDEO_PATH.format(video_key=_CAMERA, **_place(clip)))
    _Writer(job.out, video).write(episodes)


class _Writer:
    def __init__(self, out: Folder, video: VideoFormat) -> None:
        self._out, self._video = out, video
        self._frames, self._by_split = 0, Counter[str | None]()
        self._tasks: dict[str, int] = {}
        self._statistics: dict[str, Statistics] = {}

    def write(self, episodes: Iterable[Episode]) -> None:
        """The description comes last, so a folder that has one is whole."""
        out = self._out
        with closing(self._write_frames(episodes)) as entries:
            if (first := next(entries, None)) is None:
                raise UsageError("no video could be had, so nothing is exported; name copies with --videos")
            write_tables(out, _EPISODES_PATH, first.schema, chain([first], entries))
        tasks = pa.table([list(self._tasks.values()), list(self._tasks)], schema=_TASKS)
        write_tables(out, "meta/tasks.parquet", _TASKS, [tasks], len(tasks))
        out.write("meta/stats.json", json.dumps(_summaries(self._statistics, self._frames)).encode())
        out.write("meta/info.json", json.dumps(self._info(), indent=1).encode())

    def _write_frames(self, episodes: Iterable[Episode]) -> Generator[pa.Table, None, None]:
        """Write each episode as one row group, and yield its row for the list of episodes."""
        for number, (_, in_file) in enumerate(groupby(episodes, lambda _: self._frames // _FILE_FRAMES)):
            with (
                self._out.writing(_DATA_PATH.format(**_place(number))) as stream,
                pq.ParquetWriter(stream, _FRAMES, use_dictionary=False) as writer,
            ):
                for episode in in_file:
                    columns = episode.vectors | self._scalars(episode)
                    flat = {name: each[:, 0] for name, each in columns.items() if each.shape[1] == 1}
                    writer.write_table(to_table(_FRAMES, columns | flat))
                    statistics = self._add_statistics(columns | {_CAMERA: episode.colours})
                    yield pa.Table.from_pylist([self._entry(episode, number) | statistics])
                    self._frames += len(episode.frames)
                    self._by_split[episode.sequence.source.split] += 1

    def _scalars(self, episode: Episode) -> dict[str, np.ndarray]:
        frames = np.arange(len(episode.frames))
        values = {
            "timestamp": frames / self._video.fps,
            "frame_index": frames,
            "episode_index": np.full_like(frames, self._by_split.total()),
            "index": self._frames + frames,
            "task_index": np.full_like(frames, self._tasks.setdefault(episode.task, len(self._tasks))),
            "source_frame_index": episode.source_frames,
        }
        return {name: values[name].astype(kind)[:, None] for name, kind in _SCALARS.items()}

    def _add_statistics(self, features: dict[str, np.ndarray]) -> dict[str, Any]:
        """Add an episode to those of the dataset, and return its own."""
        own = {name: Statistics(rows.shape[1]).add(rows) for name, rows in features.items()}
        for name, rows in features.items():
            self._statistics.setdefault(name, Statistics(rows.shape[1])).add(rows)
        summaries = _summaries(own, len(features["index"]))
        return {f"stats/{name}/{kind}": each for name in own for kind, each in summaries[name].items()}

    def _entry(self, episode: Episode, data_file: int) -> dict[str, Any]:
        sequence, frames = episode.sequence, episode.frames
        return {
            "episode_index": self._by_split.total(),
            "tasks": [episode.task],
            "length": len(frames),
            "dataset_from_index": self._frames,
            "dataset_to_index": self._frames + len(frames),
            **_place(data_file, "data/"),
            **_place(0, "meta/episodes/"),
            **_place(episode.clip, f"videos/{_CAMERA}/"),
            f"videos/{_CAMERA}/from_timestamp": frames.start / self._video.fps,
            f"videos/{_CAMERA}/to_timestamp": frames.stop / self._video.fps,
            "source_id": sequence.source.id,
            "source_uri": sequence.source.uri,
            "shot": sequence.shot,
            "person": sequence.person,
            "split": sequence.source.split,
        }

    def _info(self) -> dict[str, Any]:
        video, counts = self._video, self._by_split
        encoding: dict[str, Any] = {
            "height": video.height,
            "width": video.width,
            "fps": video.fps,
            "channels": 3,
        }
        encoding |= {"codec": "h264", "pix_fmt": "yuv420p"}
        camera = {
            "dtype": "video",
            "shape": [video.height, video.width, 3],
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in encoding.items()}
            | {"is_depth_map": False, "has_audio": False},
        }
        stops = dict(zip(counts, accumulate(counts.values()), strict=True))
        return {
            "codebase_version": "v3.0",
            "robot_type": "human_hands",
            "fps": video.fps,
            "total_episodes": counts.total(),
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "splits": {split: f"{stop - counts[split]}:{stop}" for split, stop in stops.items()},
            "chunks_size": _CHUNK_FILES,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": {_CAMERA: camera}
            | {
                name: {"dtype": "float32", "shape": [len(each)], "names": each}
                for name, each in VECTORS.items()
            }
            | {name: {"dtype": kind, "shape": [1], "names": None} for name, kind in _SCALARS.items()},
        }


def _place(number: int, prefix: str = "") -> dict[str, int]:
    return {f"{prefix}chunk_index": number // _CHUNK_FILES, f"{prefix}file_index": number % _CHUNK_FILES}


def _summaries(statistics: dict[str, Statistics], frames: int) -> dict[str, dict[str, Any]]:
    return {
        name: each.summary(frames, (3, 1, 1) if name == _CAMERA else (-1,))
        for name, each in statistics.items()
    }
