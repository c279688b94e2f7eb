"""What a worker needs to know of the run that it works for."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from handmill.detection.protocol import Detector
from handmill.detection.registry import load_detector
from handmill.media.links import redact
from handmill.media.sources import Source
from handmill.settings import Settings
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord

_CHECK_EVERY_S = 0.5


class StoppedError(Exception):
    """The run that asked for this work has ended."""


@dataclass
class Meter:
    """Counts for the progress bars. A worker on another machine counts on its own copy, unseen."""

    frames_planned: int = 0
    frames: int = 0
    hands: int = 0


@dataclass
class Job:
    """`detector` is the detector's description. `claim` is the run's claim on the dataset at `out`."""

    out: str
    claim: str
    settings: Settings
    detector: dict[str, Any]
    meter: Meter = field(default_factory=Meter)
    _checked_at: float = 0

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
                    raise StoppedError("the run has ended")
            self._checked_at = time.monotonic()

    def detection_key(self, kind: str) -> str:
        """Stands for the settings that change what is found in a source of that kind."""
        fps = None if kind == "photo" else self.settings.fps
        return _key(self.detector["name"], self.detector["sha256"], fps, self.settings.focal_px)

    def failure_key(self, kind: str) -> str:
        """Stands for the settings under which a permanent failure holds."""
        settings = self.settings
        login = self._login if kind in ("link", "playlist") else (False, False)
        return _key(self.detection_key(kind), (*login, settings.creative_commons, settings.max_hours))

    @cached_property
    def _login(self) -> tuple[object, object]:
        """Fresh cookies or another proxy may be let in. No password enters the key, even hashed."""
        cookies, proxy = self.settings.cookies, self.settings.proxy
        saved_at = cookies.stat().st_mtime if cookies and cookies.exists() else False
        return saved_at, redact(proxy.get_secret_value()) if proxy else False

    def record(self, source: Source, **facts: Any) -> SourceRecord:
        facts = {"key": self.detection_key(source.kind)} | facts
        return SourceRecord(id=source.id, uri=source.public_uri, kind=source.kind, **facts)


def detector_of(settings: Settings) -> Detector:
    return load_detector(
        settings.detector,
        device=settings.device,
        weights=settings.weights,
        openpose_json=settings.openpose_json,
    )


def _key(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]
