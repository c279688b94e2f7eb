"""From a video or photos to files of detections, which a rerun picks up where a killed run left them."""

import io
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from handmill.collection.downloads import Media
from handmill.collection.job import Job, record_of
from handmill.errors import PermanentError, SourceError, UsageError
from handmill.local_paths import key_of, without_folders
from handmill.media.download import check_length
from handmill.media.fingerprint import fingerprint, thumbnail
from handmill.media.frame import Frame
from handmill.media.links import redact
from handmill.media.photos import read_photo
from handmill.media.probing import Video, probe
from handmill.media.sources import Source, content_digest, whole_digest
from handmill.media.video import read_frames, sample
from handmill.storage.folder import Folder
from handmill.storage.layout import PARTS
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import DETECTIONS
from handmill.storage.tables import write_tables
from handmill.threads import CORES

# A video is detected in parts of this length, side by side. No track crosses from one to the next.
PART_S = 60
PHOTO_PARTS = f"{PARTS}/.photos"
# Shared by all sources in the process, so that detection takes each core once.
_cores = ThreadPoolExecutor(CORES, "detect")


@dataclass
class Frames:
    """The frames of a video to look at. `made_by` are the task runs that something comes from."""

    media: Media
    video: Video
    indices: np.ndarray
    made_by: list[str] = field(default_factory=list)


class Extraction(BaseModel):
    """Sources with their states, and the files in the dataset that hold their detections, in order."""

    sources: list[SourceRecord]
    files: list[str] = []
    seconds: dict[str, float] = {}
    made_by: list[str] = []


@dataclass(frozen=True)
class _Part:
    """Its `.npz` note is written after its `.parquet` detections, and so says that it is done."""

    stem: str
    number: int
    indices: np.ndarray


def sample_frames(job: Job, media: Media) -> Frames:
    if not media.path.is_file():
        raise SourceError("the file is no longer there")
    video = probe(media.path)
    check_length(video.duration_s, job.settings.max_hours)
    facts = {name: getattr(video, name) for name in ("width", "height", "fps", "duration_s")}
    media.record = media.record.model_copy(update=facts | _content_facts(media.path, media.record.kind))
    indices = sample(video, job.settings.fps)
    job.meter.sources, job.meter.frames_planned = 1, len(indices)
    return Frames(media, video, indices)


def detect_video(job: Job, frames: Frames) -> Extraction:
    """Detect the parts that are not stored yet, and complete the record."""
    record, times = frames.media.record, frames.video.timestamps[frames.indices]
    numbers, stem = (times // PART_S).astype(int), f"{PARTS}/{record.id}/{job.key}-{record.sha256!s:.8}"
    parts = [
        _Part(f"{stem}-{each:04d}", int(each), frames.indices[numbers == each]) for each in np.unique(numbers)
    ]
    to_do = [part for part in parts if not job.folder.exists(f"{part.stem}.npz")]
    job.meter.frames = len(times) - sum(len(part.indices) for part in to_do)
    # A video that cannot seek is decoded once, from its start, for all its parts.
    stretches = [[part] for part in to_do] if frames.video.seekable or not to_do else [to_do]
    list(_cores.map(partial(_detect_stretch, job, frames), stretches))

    notes = [dict(np.load(io.BytesIO(job.folder.read(f"{part.stem}.npz")))) for part in parts]
    record.fingerprint = fingerprint(times, np.concatenate([note["thumbnails"] for note in notes]))
    record.frames, record.found = len(times), sum(int(note["found"]) for note in notes)
    seconds = {stage: sum(float(note[stage]) for note in notes) for stage in ("decode", "detect")}
    files = [f"{part.stem}.parquet" for part in parts]
    return _marked(job, Extraction(sources=[record], files=files, seconds=frames.media.seconds | seconds))


def detect_photos(job: Job) -> Extraction:
    """One file for all the photos. One that cannot be read fails alone."""
    job.meter.sources = job.meter.frames_planned = len(job.sources)
    records, tables, seconds = zip(*_cores.map(partial(_photo, job), job.sources), strict=True)
    write_tables(job.folder, name := _marker(job).replace(".json", ".parquet"), DETECTIONS, tables)
    return _marked(job, Extraction(sources=list(records), files=[name], seconds={"detect": sum(seconds)}))


def finished_extraction(job: Job) -> Extraction | None:
    """What an earlier run extracted from these sources and did not get to fit."""
    marker = _marker(job)
    return Extraction.model_validate_json(job.folder.read(marker)) if job.folder.exists(marker) else None


def as_source_error(error: Exception) -> SourceError:
    return error if isinstance(error, SourceError) else SourceError(f"{type(error).__name__}: {error}")


def failure(source: Source, error: SourceError, permanent: bool) -> SourceRecord:
    cause = without_folders(redact(str(error)), Path(source.uri).parent)
    return record_of(source, state="failed", cause=cause, permanent=permanent)


def discard_parts(folder: Folder, files: Iterable[str]) -> None:
    """Delete detections with the notes and markers beside them: markers first, so none outlives its files."""
    for name in files:
        if (own := name.rpartition("/")[0]) == PHOTO_PARTS:
            folder.delete(name.replace(".parquet", ".json"))
            folder.delete(name)
            continue
        for entry in sorted(folder.entries(own), key=lambda entry: entry.extension == "parquet"):
            folder.delete(f"{own}/{entry.base_name}")
        folder.delete(own)


def _content_facts(path: Path, kind: str) -> dict[str, Any]:
    modified_ns = None if kind == "link" else path.stat().st_mtime_ns
    return {"modified_ns": modified_ns, "digest": content_digest(path), "sha256": whole_digest(path)}


def _marker(job: Job) -> str:
    if job.source.kind != "photo":
        # A marker spares the download, which is where the licence is checked.
        return f"{PARTS}/{job.source.id}/{job.key}{'-cc' * job.settings.creative_commons}.json"
    return f"{PHOTO_PARTS}/{job.key}-{key_of(' '.join(source.id for source in job.sources))}.json"


def _marked(job: Job, extraction: Extraction) -> Extraction:
    if all(record.state == "done" for record in extraction.sources):
        job.folder.write(_marker(job), extraction.model_dump_json().encode())
    return extraction


def _detect_stretch(job: Job, frames: Frames, parts: list[_Part]) -> None:
    job.check()
    with closing(read_frames(frames.video, np.concatenate([part.indices for part in parts]))) as decoded:
        for part in parts:
            # The last part reads to the end, where the decoder reports any damage.
            _detect_part(
                job, frames.media, part, islice(decoded, None if part is parts[-1] else len(part.indices))
            )


def _detect_part(job: Job, media: Media, part: _Part, decoded: Iterable[Frame]) -> None:
    thumbnails = []

    def counted() -> Iterator[Frame]:
        for frame in decoded:
            job.check()
            thumbnails.append(thumbnail(frame))
            job.meter.frames += 1
            yield frame

    wall_s, own_s = time.perf_counter(), time.thread_time()
    table = job.detect(media.record, media.path, counted(), part.number)
    write_tables(job.folder, f"{part.stem}.parquet", DETECTIONS, [table])
    wall_s, own_s = time.perf_counter() - wall_s, time.thread_time() - own_s
    np.savez(
        note := io.BytesIO(),
        thumbnails=thumbnails,
        found=len(table),
        detect=own_s,
        decode=max(wall_s - own_s, 0),
    )
    job.folder.write(f"{part.stem}.npz", note.getvalue())


def _photo(job: Job, source: Source) -> tuple[SourceRecord, pa.Table, float]:
    job.check()
    started, path = time.perf_counter(), Path(source.uri)
    try:
        height, width = (photo := read_photo(path)).bgr.shape[:2]
        record = record_of(source, frames=1, width=width, height=height, **_content_facts(path, "photo"))
        record.found = len(table := job.detect(record, path, [photo]))
    except UsageError:
        raise
    except Exception as error:  # whatever one photo does to a detector, the rest of its group go on
        record = failure(source, as_source_error(error), isinstance(error, PermanentError))
        table = DETECTIONS.empty_table()
    job.meter.frames += 1
    return record, table, time.perf_counter() - started
