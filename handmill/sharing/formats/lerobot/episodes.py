"""The episodes of all sequences, in the order of their splits, each once its pictures are written."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import get_args

import numpy as np
from jaxtyping import Float

from handmill.errors import SourceError
from handmill.sharing.formats.lerobot.features import COLUMNS, vectors
from handmill.sharing.formats.lerobot.videos import VideoFormat, write_clip
from handmill.sharing.frames import copy_of
from handmill.sharing.job import Job
from handmill.sharing.locator import Report
from handmill.sharing.motion import Copy
from handmill.sharing.timeline import Rows, arrays_at, rows_at_rate, times_of
from handmill.storage.ledger import SourceRecord, Split
from handmill.storage.sequences import Sequence, list_sequences

_LONGEST_S = 120


@dataclass(frozen=True)
class Episode:
    """Its pictures are the `frames` of the video numbered `clip`. `colours` are some of their pixels."""

    sequence: Sequence
    task: str
    vectors: dict[str, np.ndarray]
    source_frames: Rows
    clip: int
    frames: range
    colours: Float[np.ndarray, "pixels 3"]


class Episodes:
    """Each sequence gets one video, under the name that `clip_name` gives its number."""

    def __init__(self, job: Job, video: VideoFormat, clip_name: Callable[[int], str]) -> None:
        self._job, self._video, self._clip_name, self._clips = job, video, clip_name, 0

    def __iter__(self) -> Iterator[Episode]:
        job = self._job
        for split in get_args(Split):
            for batch in job.batches:
                part = batch.model_copy(update={"sources": [s for s in batch.sources if s.split == split]})
                for source, own in groupby(list_sequences(job.dataset.folder, [part]), lambda s: s.source):
                    with copy_of(job, batch, source) as copy:
                        yield from self._of_source(source, own, copy)

    def _of_source(
        self, source: SourceRecord, sequences: Iterable[Sequence], copy: Copy | SourceError
    ) -> Iterator[Episode]:
        """A policy must not learn from black frames, so a sequence without its pictures is left out."""
        if isinstance(copy, SourceError):
            return self._job.report(Report(source, error=copy, outcome="its episodes are left out"))
        errors = []
        for sequence in sequences:
            try:
                yield from self._of_sequence(sequence, copy)
            except SourceError as error:
                errors.append(error.with_traceback(None))
        outcome = f"the episodes of {len(errors):,} of its {source.sequences:,} sequences are left out"
        self._job.report(Report(source, error=errors[0], outcome=outcome) if errors else Report(source))

    def _of_sequence(self, sequence: Sequence, copy: Copy) -> Iterator[Episode]:
        source, video, clip, time_s = sequence.source, self._video, self._clips, times_of(sequence)
        cuts = list(_cuts(sequence, time_s, video.fps))
        if not cuts:
            return
        shown_s = time_s[np.concatenate([rows for rows, _ in cuts])]
        pixels = write_clip(self._job.out, self._clip_name(clip), video, source, copy, shown_s)
        self._clips, frames = clip + 1, range(0)
        with sequence.opened() as span:
            for rows, task in cuts:
                arrays = arrays_at(span, rows, [*COLUMNS, "frame_index"])
                values = vectors(arrays, video.from_frame(source))
                frames = range(frames.stop, frames.stop + len(rows))
                colours = pixels[frames].reshape(-1, 3) / 255
                yield Episode(sequence, task, values, arrays["frame_index"], clip, frames, colours)


def _cuts(sequence: Sequence, time_s: np.ndarray, fps: int) -> Iterator[tuple[Rows, str]]:
    """Each episode's rows at that rate, and its task. A very long one is cut into equal parts."""
    source = sequence.source
    for episode in sequence.episodes():
        rows = episode.rows.start + rows_at_rate(time_s[episode.rows], fps)
        for part in np.array_split(rows, math.ceil(len(rows) / (_LONGEST_S * fps))):
            yield part, episode.text or source.title or source.uri
