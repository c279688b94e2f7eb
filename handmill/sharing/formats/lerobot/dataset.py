"""The folder's layout and descriptions. Episodes are in the order of their splits."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, groupby
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handmill.errors import SourceError, UsageError
from handmill.sharing.formats.lerobot.features import COLUMNS, VECTORS, vectors
from handmill.sharing.formats.lerobot.statistics import Statistics
from handmill.sharing.formats.lerobot.videos import VideoFormat, write_clip
from handmill.sharing.frames import copy_of
from handmill.sharing.job import Job
from handmill.sharing.locator import Report
from handmill.sharing.motion import Copy
from handmill.sharing.timeline import Rows, arrays_at, rows_at_rate, times_of
from handmill.storage.ledger import SourceRecord, Split
from handmill.storage.schema import floats, to_table
from handmill.storage.sequences import Sequence, list_sequences
from handmill.storage.tables import write_tables

NAMES = ("meta", "data", "videos")
_CAMERA = "observation.images.camera"
_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_CHUNK_FILES = 1000
_FILE_FRAMES = 50_000  # about 100 MB
_LONGEST_EPISODE_S = 120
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


@dataclass(frozen=True)
class _Episode:
    """`values` are each feature's rows, and the camera's some pixels. `entry` is its row of the list."""

    values: dict[str, np.ndarray]
    entry: dict[str, Any]


def write(job: Job) -> None:
    _Writer(job).write()


class _Writer:
    def __init__(self, job: Job) -> None:
        self._job, self._video = job, VideoFormat.commonest(job.sequences())
        self._frames, self._clips, self._by_split = 0, 0, Counter[str]()
        self._tasks: dict[str, int] = {}
        self._statistics: dict[str, Statistics] = {}

    def write(self) -> None:
        out, entries = self._job.out, (pa.Table.from_pylist([each]) for each in self._write_frames())
        if (first := next(entries, None)) is None:
            raise UsageError(
                "none of the videos could be had, so nothing is exported; name them with --videos"
            )
        write_tables(
            out, f"meta/episodes/{_FILE}.parquet".format(**_place(0)), first.schema, chain([first], entries)
        )
        tasks = pa.table([list(self._tasks.values()), list(self._tasks)], schema=_TASKS)
        write_tables(out, "meta/tasks.parquet", _TASKS, [tasks], len(tasks))
        out.write("meta/stats.json", json.dumps(_summaries(self._statistics, self._frames)).encode())
        out.write("meta/info.json", json.dumps(self._info(), indent=1).encode())

    def _write_frames(self) -> Iterator[dict[str, Any]]:
        """Write each episode as one row group, and yield its entry."""
        files = groupby(self._episodes(), lambda each: each.entry["dataset_from_index"] // _FILE_FRAMES)
        for number, (_, episodes) in enumerate(files):
            with (
                self._job.out.writing(_DATA_PATH.format(**_place(number))) as stream,
                pq.ParquetWriter(stream, _FRAMES, use_dictionary=False) as writer,
            ):
                for episode in episodes:
                    columns = {name: episode.values[name] for name in _FRAMES.names}
                    flat = {name: each[:, 0] for name, each in columns.items() if each.shape[1] == 1}
                    writer.write_table(to_table(_FRAMES, columns | flat))
                    places = _place(number, "data/") | _place(0, "meta/episodes/")
                    yield episode.entry | places | self._counted(episode)

    def _counted(self, episode: _Episode) -> dict[str, Any]:
        """Add the episode to the dataset's statistics, and return its own."""
        own = {}
        for name, rows in episode.values.items():
            self._statistics.setdefault(name, Statistics(rows.shape[1])).add(rows)
            own[name] = Statistics(rows.shape[1]).add(rows)
        summaries = _summaries(own, episode.entry["length"])
        return {f"stats/{name}/{kind}": each for name in own for kind, each in summaries[name].items()}

    def _episodes(self) -> Iterator[_Episode]:
        job = self._job
        for split in get_args(Split):
            for batch in job.batches:
                # A source without samples may have no split yet.
                sources = [each for each in batch.sources if (each.split or "train") == split]
                sequences = list_sequences(
                    job.dataset.folder, [batch.model_copy(update={"sources": sources})]
                )
                for source, own in groupby(sequences, lambda each: each.source):
                    with copy_of(job, batch, source) as copy:
                        yield from self._of_source(source, own, copy, split)

    def _of_source(
        self, source: SourceRecord, sequences: Iterator[Sequence], copy: Copy | SourceError, split: str
    ) -> Iterator[_Episode]:
        """A robot must not learn from black frames, so a sequence without its pictures is left out."""
        if isinstance(copy, SourceError):
            return self._job.report(Report(source, error=copy, outcome="its episodes are left out"))
        errors = []
        for sequence in sequences:
            try:
                yield from self._of_sequence(sequence, copy, split)
            except SourceError as error:
                errors.append(error.with_traceback(None))
        outcome = f"the episodes of {len(errors):,} of its {source.sequences:,} sequences are left out"
        self._job.report(Report(source, error=errors[0], outcome=outcome) if errors else Report(source))

    def _of_sequence(self, sequence: Sequence, copy: Copy, split: str) -> Iterator[_Episode]:
        source, video, time_s = sequence.source, self._video, times_of(sequence)
        if not (cuts := list(_cuts(sequence, time_s, video.fps))):
            return
        name = _VIDEO_PATH.format(video_key=_CAMERA, **_place(self._clips))
        shown_s = time_s[np.concatenate([rows for rows, _ in cuts])]
        pixels, start = write_clip(self._job.out, name, video, source, copy, shown_s), 0
        facts: dict[str, Any] = {"source_id": source.id, "source_uri": source.uri, "split": split}
        facts |= {"shot": sequence.shot, "person": sequence.person} | _place(
            self._clips, f"videos/{_CAMERA}/"
        )
        self._clips += 1
        with sequence.opened() as span:
            for rows, task in cuts:
                arrays, stop = arrays_at(span, rows, [*COLUMNS, "frame_index"]), start + len(rows)
                values = vectors(arrays, video.from_frame(source)) | self._scalars(
                    arrays["frame_index"], task
                )
                entry = {
                    "episode_index": self._by_split.total(),
                    "tasks": [task],
                    "length": len(rows),
                    "dataset_from_index": self._frames,
                    "dataset_to_index": self._frames + len(rows),
                    f"videos/{_CAMERA}/from_timestamp": start / video.fps,
                    f"videos/{_CAMERA}/to_timestamp": stop / video.fps,
                }
                self._frames, self._by_split[split] = self._frames + len(rows), self._by_split[split] + 1
                yield _Episode(values | {_CAMERA: pixels[start:stop].reshape(-1, 3) / 255}, entry | facts)
                start = stop

    def _scalars(self, source_frames: np.ndarray, task: str) -> dict[str, np.ndarray]:
        frames = np.arange(len(source_frames))
        values = {
            "timestamp": frames / self._video.fps,
            "frame_index": frames,
            "episode_index": np.full_like(frames, self._by_split.total()),
            "index": self._frames + frames,
            "task_index": np.full_like(frames, self._tasks.setdefault(task, len(self._tasks))),
            "source_frame_index": source_frames,
        }
        return {name: values[name].astype(kind)[:, None] for name, kind in _SCALARS.items()}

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


def _cuts(sequence: Sequence, time_s: np.ndarray, fps: int) -> Iterator[tuple[Rows, str]]:
    """Each episode's rows at that rate, and its task. A very long one is cut into equal parts."""
    source = sequence.source
    for episode in sequence.episodes():
        rows = episode.rows.start + rows_at_rate(time_s[episode.rows], fps)
        for part in np.array_split(rows, -(-len(rows) // (_LONGEST_EPISODE_S * fps))):
            yield part, episode.text or source.title or source.uri


def _place(number: int, prefix: str = "") -> dict[str, int]:
    return {f"{prefix}chunk_index": number // _CHUNK_FILES, f"{prefix}file_index": number % _CHUNK_FILES}


def _summaries(statistics: dict[str, Statistics], frames: int) -> dict[str, dict[str, Any]]:
    return {
        name: each.summary(frames, (3, 1, 1) if name == _CAMERA else (-1,))
        for name, each in statistics.items()
    }
