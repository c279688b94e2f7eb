"""From a video or photos to files of detections, which a rerun picks up where a killed run left them."""

import hashlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from handmill.collection.detections import Row, detection_rows, detection_table
from handmill.collection.job import Job, detector_of
from handmill.detection.tracking import TrackedHand, track_hands
from handmill.errors import PermanentError, SourceError, UsageError
from handmill.media.download import check_length
from handmill.media.fingerprint import fingerprint, thumbnail
from handmill.media.frame import Frame
from handmill.media.links import redact
from handmill.media.photos import read_photo
from handmill.media.probing import Video
from handmill.media.sources import Source, content_digest
from handmill.media.video import read_frames, sample
from handmill.storage.dataset import PARTS
from handmill.storage.ledger import SourceRecord
from handmill.storage.tables import write_tables
from handmill.threads import CORES

# A video is detected in parts of this length, side by side. No track crosses from one to the next.
PART_S = 60
TRACKS_A_PART = 100_000
PHOTO_PARTS = f"{PARTS}/.photos"


def _work_in_long_turns() -> None:
    """Tell Linux that this thread and its ffmpeg need not interrupt each other, which empties the cache."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


# Shared by all sources in the process, so that detection takes each core once.
_cores = ThreadPoolExecutor(CORES, "detect", initializer=_work_in_long_turns)


class Extraction(BaseModel):
    """Sources with their states, and the files in the dataset that hold their detections, in order."""

    sources: list[SourceRecord]
    files: list[str] = []
    seconds: dict[str, float] = {}


class Detected(NamedTuple):
    frame: Frame
    rows: list[Row]


# From a photo, or the numbered part of a video, to its rows. It takes every frame, and may add `vertices`.
Gather = Callable[[int, Iterable[Detected]], list[Row]]


def all_rows(_: int, detected: Iterable[Detected]) -> list[Row]:
    return [row for each in detected for row in each.rows]


@dataclass(frozen=True)
class _Part:
    """The note is written last, and so says that the part is done."""

    stem: str
    number: int
    indices: np.ndarray

    @property
    def detections(self) -> str:
        return f"{self.stem}.parquet"

    @property
    def note(self) -> str:
        return f"{self.stem}.npz"


def finished_extraction(job: Job, sources: Sequence[Source]) -> Extraction | None:
    """What an earlier run extracted from these sources and did not get to fit."""
    marker = _marker(job, sources)
    return Extraction.model_validate_json(job.folder.read(marker)) if job.folder.exists(marker) else None


def mark_finished(job: Job, sources: Sequence[Source], extraction: Extraction) -> None:
    job.folder.write(_marker(job, sources), extraction.model_dump_json().encode())


def failure(job: Job, source: Source, error: BaseException) -> SourceRecord:
    cause = str(error) if isinstance(error, SourceError) else f"{type(error).__name__}: {error}"
    return job.record(
        source,
        state="failed",
        cause=redact(cause),
        permanent=isinstance(error, PermanentError),
        key=job.failure_key(source.kind),
    )


def extract_video(job: Job, record: SourceRecord, video: Video, gather: Gather = all_rows) -> Extraction:
    """Detect the parts that are not stored yet, and complete the record."""
    digest = content_digest(video.path)
    check_length(video.duration_s, job.settings.max_hours)
    indices = sample(video, job.settings.fps)
    numbers = (video.timestamps[indices] // PART_S).astype(int)
    stem = f"{PARTS}/{record.id}/{record.key}-{digest[:8]}"
    parts = [
        _Part(f"{stem}-{number:04d}", int(number), indices[numbers == number])
        for number in np.unique(numbers)
    ]
    to_do = [part for part in parts if not job.folder.exists(part.note)]
    job.meter.frames_planned += sum(len(part.indices) for part in to_do)
    # A video that cannot seek is decoded once, from its start, for all its parts.
    stretches = [[part] for part in to_do] if video.seekable or not to_do else [to_do]
    list(_cores.map(partial(_detect_stretch, job, record, video, gather), stretches))

    notes = [dict(np.load(io.BytesIO(job.folder.read(part.note)))) for part in parts]
    thumbnails = np.concatenate([note["thumbnails"] for note in notes])
    facts = {name: getattr(video, name) for name in ("width", "height", "fps", "duration_s")} | {
        "digest": digest,
        "fingerprint": fingerprint(video.timestamps[indices], thumbnails),
        "frames": len(indices),
        "found": sum(int(note["found"]) for note in notes),
    }
    return Extraction(
        sources=[record.model_copy(update=facts)],
        files=[part.detections for part in parts],
        seconds={stage: sum(float(note[stage]) for note in notes) for stage in ("decode", "detect")},
    )


def extract_photos(job: Job, photos: Sequence[Source], gather: Gather = all_rows) -> Extraction:
    """One file for all the photos. One that cannot be read fails alone."""
    job.meter.frames_planned += len(photos)
    records, rows, seconds = zip(*_cores.map(partial(_photo, job, gather), photos), strict=True)
    name = _marker(job, photos).replace(".json", ".parquet")
    _write_rows(job, name, [row for each in rows for row in each])
    return Extraction(sources=list(records), files=[name], seconds={"detect": sum(seconds)})


def _marker(job: Job, sources: Sequence[Source]) -> str:
    key = job.detection_key(sources[0].kind)
    if sources[0].kind != "photo":
        return f"{PARTS}/{sources[0].id}/{key}.json"
    group = hashlib.sha256(" ".join(source.id for source in sources).encode()).hexdigest()[:16]
    return f"{PHOTO_PARTS}/{key}-{group}.json"


def _write_rows(job: Job, name: str, rows: list[Row]) -> None:
    table = detection_table(rows)
    write_tables(job.folder, name, table.schema, [table])


def _detect_stretch(job: Job, record: SourceRecord, video: Video, gather: Gather, parts: list[_Part]) -> None:
    job.check()
    with closing(read_frames(video, np.concatenate([part.indices for part in parts]))) as frames:
        for part in parts:
            # The last part reads to the end, where the decoder reports any damage.
            own = islice(frames, None if part is parts[-1] else len(part.indices))
            _detect_part(job, record, part, track_hands(detector_of(job.settings), video.path, own), gather)


def _detect_part(
    job: Job,
    record: SourceRecord,
    part: _Part,
    tracked: Iterable[tuple[Frame, list[TrackedHand]]],
    gather: Gather,
) -> None:
    thumbnails, first_track = [], part.number * TRACKS_A_PART

    def detected() -> Iterator[Detected]:
        for frame, hands in tracked:
            job.check()
            thumbnails.append(thumbnail(frame))
            job.meter.frames += 1
            job.meter.hands += len(hands)
            yield Detected(
                frame, list(detection_rows(record, frame, hands, job.settings.focal_px, first_track))
            )

    wall_s, own_s = time.perf_counter(), time.thread_time()
    _write_rows(job, part.detections, rows := gather(part.number, detected()))
    wall_s, own_s = time.perf_counter() - wall_s, time.thread_time() - own_s
    np.savez(
        note := io.BytesIO(),
        thumbnails=thumbnails,
        found=len(rows),
        detect=own_s,
        decode=max(wall_s - own_s, 0),
    )
    job.folder.write(part.note, note.getvalue())


def _photo(job: Job, gather: Gather, source: Source) -> tuple[SourceRecord, list[Row], float]:
    job.check()
    started, path = time.perf_counter(), Path(source.uri)
    try:
        [(frame, hands)] = track_hands(detector_of(job.settings), path, [read_photo(path)])
        height, width = frame.bgr.shape[:2]
        facts = {"title": path.name, "width": width, "height": height, "digest": content_digest(path)}
        record = job.record(source, frames=1, found=len(hands), **facts)
        rows = gather(0, [Detected(frame, list(detection_rows(record, frame, hands, job.settings.focal_px)))])
    except UsageError:
        raise
    except Exception as error:  # whatever one photo does to a detector, the rest of its group go on
        record, rows = failure(job, source, error), []
    job.meter.frames += 1
    job.meter.hands += len(rows)
    return record, rows, time.perf_counter() - started
