"""Which of a run's sources need work, and with which settings."""

import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from handmill.collection.choices import Choices, Stored
from handmill.collection.job import Job
from handmill.detection.description import DetectorInfo
from handmill.local_paths import key_of
from handmill.media.links import redact
from handmill.media.sources import Source
from handmill.settings import Detecting, Settings
from handmill.stages.detect import Detect
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import Batch

PHOTOS_A_JOB = 200
log = logging.getLogger(__name__)


class Worklist:
    """`describe` loads the detector of some settings. With `afresh`, every source needs work."""

    def __init__(
        self, dataset: Dataset, choices: Choices, describe: Callable[[Settings], DetectorInfo], afresh: bool
    ) -> None:
        self._dataset, self._choices, self._describe, self._afresh = dataset, choices, describe, afresh
        self._prepared = cache(self._prepare)
        self._general = choices.settings(dataset.info.settings, with_paths=False)
        self.listed: dict[str, Source] = {}

    def jobs(self, sources: Iterable[Source]) -> Iterator[Job]:
        """Those of the sources that need work, in order, but for those that share other settings."""
        by_settings = defaultdict(list)
        for source in sources:
            if source.id in self.listed or self._dataset.owns(source.uri):
                continue
            if self._dataset.has_removed(source.id):
                log.info("Skipping %s, which was removed from the dataset.", source.id)
                continue
            self.listed[source.id] = source
            if not self._is_settled(source):
                by_settings[self._detecting(source)].append(source)
        for detecting, own in by_settings.items():
            for is_photo, alike in itertools.groupby(own, lambda source: source.kind == "photo"):
                while group := list(itertools.islice(alike, PHOTOS_A_JOB if is_photo else 1)):
                    yield Job(
                        self._dataset.folder.uri, self._dataset.claim, group, *self._prepared(detecting)
                    )

    def failure_key(self, source: Source) -> str:
        """Fresh cookies or another proxy may be let in. No password enters the key, even hashed."""
        settings, login = self._general, list[object]()
        if source.kind in ("link", "playlist"):
            login.append(settings.cookies and settings.cookies.exists() and settings.cookies.stat().st_mtime)
            login.append(settings.proxy and redact(settings.proxy.get_secret_value()))
        return key_of(repr([self._detecting(source), login, settings.creative_commons, settings.max_hours]))

    def _stored(self, source: Source) -> Stored:
        """The source's own settings if it has been detected, and else the dataset's."""
        ledger = self._dataset.ledger
        record = ledger.get(source.id)
        stage = ledger.batch_of(source.id).detected_with if record and record.state == "done" else None
        return stage.settings if stage else self._dataset.info.settings

    def _detecting(self, source: Source) -> str:
        wanted = self._choices.over(self._stored(source))
        return json.dumps({name: wanted[name] for name in Detecting.model_fields})

    def _prepare(self, detecting: str) -> tuple[Settings, DetectorInfo]:
        settings = self._choices.settings(self._dataset.info.settings | json.loads(detecting))
        return settings, self._describe(settings)

    def _is_settled(self, source: Source) -> bool:
        """Whether the ledger's word on the source still stands."""
        if (record := self._dataset.ledger.get(source.id)) is None or self._afresh:
            return False
        if record.state == "duplicate":
            return True
        if record.state == "done":
            return not self._is_asked_again(source, self._dataset.ledger.batch_of(source.id))
        # With openpose-json, the fault may lie in the folder beside the video, which can have been mended.
        may_pass = self._general.retry_failed or self._general.detector == "openpose-json"
        return record.permanent and not may_pass and record.failure_key == self.failure_key(source)

    def _is_asked_again(self, source: Source, batch: Batch) -> bool:
        """Other settings or other weights ask for a new detection. A newer detector alone does not."""
        stored, wanted = self._stored(source), json.loads(detecting := self._detecting(source))
        changed = {name for name in wanted if wanted[name] != stored.get(name)}
        changed -= {"fps"} if source.kind == "photo" else set()
        may_differ = self._general.upgrade or {"detector", "weights"} & self._choices.chosen.keys()
        if changed - {"weights"} or not (may_differ and batch.detector and batch.detected_with):
            return bool(changed)
        then, now = batch.detector, self._prepared(detecting)[1]
        if (now.version, Detect.version) != (then.version, batch.detected_with.version):
            return self._general.upgrade or bool(changed)
        return now.sha256 != then.sha256 if now.sha256 else bool(changed)
