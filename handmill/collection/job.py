"""What a worker needs to know of the run that it works for."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from handmill.collection.progress import Meter
from handmill.detection.description import DetectorInfo
from handmill.local_paths import key_of
from handmill.media.sources import Source
from handmill.settings import Detecting, Settings
from handmill.stages.detect import Detect
from handmill.storage.folder import Folder
from handmill.storage.ledger import Provenance, SourceRecord

_CHECK_EVERY_S = 0.5


class StoppedError(Exception):
    """The run that asked for this work has ended."""


@dataclass
class Workspace:
    """The dataset at `out`, for as long as the run has its `claim`."""

    out: str
    claim: str
    _checked_at: float = field(default=0, init=False)

    @cached_property
    def folder(self) -> Folder:
        return Folder.at(self.out)

    def __getstate__(self) -> dict[str, Any]:
        """Each machine opens the folder itself, with its own credentials."""
        return {name: value for name, value in vars(self).items() if name != "folder"}

    def check(self) -> None:
        """Call often: raises once the run has given up its claim, which is how all its workers stop."""
        if abs(time.monotonic() - self._checked_at) > _CHECK_EVERY_S:
            with suppress(OSError):  # one lost request to S3 says nothing
                if not self.folder.exists(self.claim):
                    raise StoppedError("the run no longer has its claim on the dataset")
            self._checked_at = time.monotonic()


@dataclass
class Job(Workspace):
    """One link or video, or a group of photos, with the settings and the detector to find its hands by.

    A link that was detected before has its `stored` record, and may have a `kept_video` in the dataset,
    and rows in the file `stored_texts`.
    """

    sources: list[Source]
    settings: Settings
    detector: DetectorInfo
    stored: SourceRecord | None = None
    kept_video: str | None = None
    stored_texts: str | None = None
    only_keeps_video: bool = False
    meter: Meter = field(default_factory=Meter)

    @property
    def source(self) -> Source:
        return self.sources[0]

    @property
    def label(self) -> str:
        name = Path(self.source.public_uri).name if self.source.kind in ("video", "photo") else self.source.id
        return name if len(self.sources) == 1 else f"{len(self.sources)} photos from {name}"

    @cached_property
    def detect(self) -> Detect:
        return detect_stage(self.settings)

    @cached_property
    def provenance(self) -> Provenance:
        return self.detect.provenance

    @property
    def key(self) -> str:
        """Stands for all that the detections follow from, besides the source."""
        taken = (self.source.spans, self.source.folder_fps)
        return key_of(f"{self.provenance.key} {self.detector.sha256} {self.detector.version} {taken}")


def detect_stage(settings: Settings) -> Detect:
    return Detect(device=settings.device, **settings.only(Detecting))


def record_of(source: Source, **facts: Any) -> SourceRecord:
    named = file_facts(source) if source.kind in ("video", "photo") else {"uri": source.name}
    return SourceRecord(
        id=source.id, kind=source.kind, spans=source.spans, folder_fps=source.folder_fps, **named | facts
    )


def file_facts(source: Source) -> dict[str, Any]:
    return {"uri": source.name, "title": Path(source.uri).name, "path_key": key_of(source.uri)}
