"""From a video or photos to files of detections, which a rerun picks up where a killed run left them."""

import io
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from handmill.collection.downloads import Media
from handmill.collection.job import Job, record_of
from handmill.collection.texts import text_table
from handmill.detection.shots import change, cuts
from handmill.devices import parts_at_once
from handmill.errors import PermanentError, SourceError, UsageError
from handmill.local_paths import key_of, without_folders
from handmill.media.download import check_length
from handmill.media.fingerprint import fingerprint, moment_stride, thumbnail
from handmill.media.frame import Frame
from handmill.media.links import redact
from handmill.media.photos import metadata_focal_px, read_photo
from handmill.media.probing import Video, probe
from handmill.media.sources import Source, content_digest, modified_ns, whole_digest
from handmill.media.spans import frames_within
from handmill.media.texts import subtitles_key
from handmill.media.video import read_frames, sample
from handmill.settings import frame_rate
from handmill.stages.frames import FrameRecorder
from handmill.storage.folder import Folder
from handmill.storage.layout import PARTS
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import DETECTIONS, FRAMES, TEXTS, to_table
from handmill.storage.tables import read_table, write_tables
from handmill.threads import CORES

# A video is detected in parts of this length, side by side. No track crosses from one to the next.
PART_S = 60
PHOTO_PARTS = f"{PARTS}/.photos"


@dataclass
class Frames:
    """The frames of a video to look at, with gaps between the `stretches`.

    `made_by` are the task runs that something comes from.
    """

    media: Media
    video: Video
    stretches: list[np.ndarray]
    made_by: list[str] = field(default_factory=list)

    @cached_property
    def indices(self) -> np.ndarray:
        return np.concatenate(self.stretches)

    @cached_property
    def moments(self) -> np.ndarray:
        """Those that make its fingerprint."""
        return self.indices[:: moment_stride(len(self.indices))]


class Extraction(BaseModel):
    """Sources with their states, and the dataset's files with what was found in them, in order."""

    sources: list[SourceRecord]
    files: list[str] = []
    frames: list[str] = []
    texts: list[str] = []
    seconds: dict[str, float] = {}
    made_by: list[str] = []


@dataclass(frozen=True)
class _Part:
    """Its `.npz` note is written after its `.parquet` files, and so says that it is done."""

    stem: str
    number: int
    indices: np.ndarray
    follows_gap: bool


def sample_frames(job: Job, media: Media) -> Frames:
    if not media.path.exists():
        raise SourceError("the file is no longer there")
    video = probe(media.path, job.source.folder_fps)
    check_length(video.duration_s, job.settings.max_hours)
    facts = {name: getattr(video, name) for name in ("width", "height", "fps", "duration_s")}
    media.record = media.record.model_copy(update=facts | _content_facts(media.path, media.record.kind))
    sampled = sample(video, frame_rate(job.provenance.settings))
    frames = Frames(media, video, frames_within(job.source.spans, video.timestamps, sampled))
    job.meter.sources, job.meter.frames_planned = 1, len(frames.indices)
    return frames


def detect_video(job: Job, frames: Frames) -> Extraction:
    """Detect the parts that are not stored yet, and complete the record."""
    record = frames.media.record
    parts = list(_parts(frames, stem := f"{PARTS}/{record.id}/{job.key}-{record.sha256!s:.8}"))
    to_do = [part for part in parts if not job.folder.exists(f"{part.stem}.npz")]
    job.meter.frames = len(frames.indices) - sum(len(part.indices) for part in to_do)
    # A video that cannot seek is decoded once, from its start, for all its parts.
    stretches = [[part] for part in to_do] if frames.video.seekable or not to_do else [to_do]
    list(_threads(job.settings.device).map(partial(_detect_stretch, job, frames), stretches))

    notes = [dict(np.load(io.BytesIO(job.folder.read(f"{part.stem}.npz")))) for part in parts]
    thumbnails = [each for note in notes for each in note["thumbnails"]]
    record.fingerprint = fingerprint(frames.video.timestamps[frames.moments], thumbnails)
    record.frames, record.found = len(frames.indices), sum(int(note["found"]) for note in notes)
    seconds = {stage: sum(float(note[stage]) for note in notes) for stage in ("decode", "detect")}
    files = [f"{part.stem}.parquet" for part in parts]
    extraction = Extraction(sources=[record], files=files, seconds=frames.media.seconds | seconds)
    if job.settings.motion:
        extraction.frames = [f"{stem}.frames.parquet"]
        write_tables(job.folder, extraction.frames[0], FRAMES, _with_shots(job.folder, parts, notes))
        record.subtitles_key = None if record.kind == "link" else subtitles_key(frames.media.path)
        if texts := text_table(record, frames.media.path, frames.media.site_texts):
            extraction.texts = [f"{stem}.texts.parquet"]
            write_tables(job.folder, extraction.texts[0], TEXTS, [texts])
    return _marked(job, extraction)


def detect_photos(job: Job) -> Extraction:
    """One file for all the photos. One that cannot be read fails alone."""
    job.meter.sources = job.meter.frames_planned = len(job.sources)
    found = _threads(job.settings.device).map(partial(_photo, job), job.sources)
    records, tables, seconds = zip(*found, strict=True)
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


@cache
def _threads(device: str) -> ThreadPoolExecutor:
    """Shared by all sources in the process, so that detection takes each core once."""
    return ThreadPoolExecutor(parts_at_once(device, CORES), "detect")


def _content_facts(path: Path, kind: str) -> dict[str, Any]:
    changed_ns = None if kind == "link" else modified_ns(path)
    return {"modified_ns": changed_ns, "digest": content_digest(path), "sha256": whole_digest(path)}


def _marker(job: Job) -> str:
    if job.source.kind != "photo":
        # A marker spares the download, which is where the licence is checked.
        return f"{PARTS}/{job.source.id}/{job.key}{'-cc' * job.settings.creative_commons}.json"
    return f"{PHOTO_PARTS}/{job.key}-{key_of(' '.join(source.id for source in job.sources))}.json"


def _marked(job: Job, extraction: Extraction) -> Extraction:
    if all(record.state == "done" for record in extraction.sources):
        job.folder.write(_marker(job), extraction.model_dump_json().encode())
    return extraction


def _parts(frames: Frames, stem: str) -> Iterator[_Part]:
    for gaps, indices in enumerate(frames.stretches):
        numbers = gaps + (frames.video.timestamps[indices] // PART_S).astype(int)
        for number in np.unique(numbers).tolist():
            yield _Part(f"{stem}-{number:04d}", number, indices[numbers == number], number == numbers[0])


def _with_shots(folder: Folder, parts: list[_Part], notes: list[dict[str, np.ndarray]]) -> Iterator[pa.Table]:
    """The parts' frames, with their shots numbered through the whole video."""
    for part, (before, note) in zip(parts[1:], pairwise(notes), strict=True):
        note["changes"][0] = 0 if part.follows_gap else change(before["ends"][1], note["ends"][0])
    firsts = np.cumsum([0, *(len(part.indices) for part in parts[:-1])])
    is_first = cuts(np.concatenate([note["changes"] for note in notes]))
    is_first[firsts[[part.follows_gap for part in parts]]] = True
    for part, shots in zip(parts, np.split(is_first.cumsum() - 1, firsts[1:]), strict=True):
        yield to_table(FRAMES, {"shot": shots}, read_table(folder, f"{part.stem}.frames.parquet"))


def _detect_stretch(job: Job, frames: Frames, parts: list[_Part]) -> None:
    job.check()
    indices = np.concatenate([part.indices for part in parts])
    with closing(read_frames(frames.video, indices, device=job.settings.device)) as decoded:
        for part in parts:
            # The last part reads to the end, where the decoder reports any damage.
            _detect_part(job, frames, part, islice(decoded, None if part is parts[-1] else len(part.indices)))


def _detect_part(job: Job, frames: Frames, part: _Part, decoded: Iterable[Frame]) -> None:
    media, thumbnails = frames.media, []

    def counted() -> Iterator[Frame]:
        for frame in decoded:
            job.check()
            if frame.index in frames.moments:
                thumbnails.append(thumbnail(frame))
            job.meter.frames += 1
            yield frame

    wall_s, own_s = time.perf_counter(), time.thread_time()
    recorder = FrameRecorder(job.detect.load_detector()) if job.settings.motion else None
    tables = job.detect(media.record, media.path, counted(), part.number, recorder)
    write_tables(job.folder, name := f"{part.stem}.parquet", DETECTIONS, tables)
    facts: dict[str, Any] = {
        "thumbnails": thumbnails,
        "found": len(read_table(job.folder, name, ["track_id"])),
    }
    if recorder:
        write_tables(job.folder, f"{part.stem}.frames.parquet", FRAMES, [recorder.table(media.record.id)])
        facts |= {"changes": recorder.changes, "ends": recorder.ends}
    wall_s, own_s = time.perf_counter() - wall_s, time.thread_time() - own_s
    np.savez(note := io.BytesIO(), detect=own_s, decode=max(wall_s - own_s, 0), **facts)
    job.folder.write(f"{part.stem}.npz", note.getvalue())


def _photo(job: Job, source: Source) -> tuple[SourceRecord, pa.Table, float]:
    job.check()
    started, path = time.perf_counter(), Path(source.uri)
    try:
        height, width = (photo := read_photo(path)).bgr.shape[:2]
        record = record_of(source, frames=1, width=width, height=height, **_content_facts(path, "photo"))
        record.metadata_focal_px = metadata_focal_px(path)
        record.found = len(table := pa.concat_tables(job.detect(record, path, [photo])))
    except UsageError:
        raise
    except Exception as error:  # whatever one photo does to a detector, the rest of its group go on
        record = failure(source, as_source_error(error), isinstance(error, PermanentError))
        table = DETECTIONS.empty_table()
    job.meter.frames += 1
    return record, table, time.perf_counter() - started
