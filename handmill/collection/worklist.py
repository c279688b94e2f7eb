"""Which of a run's sources need work, and with which settings."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from handmill.collection.choices import Choices, Stored
from handmill.collection.downloads import kept_videos
from handmill.collection.identity import Identities
from handmill.collection.job import Job
from handmill.collection.wishes import measures_of, with_times_of_copies, with_wishes
from handmill.detection.description import DetectorInfo
from handmill.local_paths import key_of
from handmill.media.links import redact
from handmill.media.sources import Source
from handmill.media.texts import subtitles_key
from handmill.settings import Detecting, Settings, frame_rate
from handmill.stages.detect import Detect
from handmill.stages.versions import was_matched_by_pictures_alone
from handmill.storage.dataset import Dataset, tombstone
from handmill.storage.ledger import Batch, SourceRecord

PHOTOS_A_JOB = 200
_yt_dlp_version = cache(partial(version, "yt-dlp"))


class Worklist:
    """`describe` loads the detector of some settings. With `afresh`, every source needs work."""

    def __init__(
        self, dataset: Dataset, choices: Choices, describe: Callable[[Settings], DetectorInfo], afresh: bool
    ) -> None:
        self._dataset, self._choices, self._describe, self._afresh = dataset, choices, describe, afresh
        self._prepared = cache(self._prepare)
        self._general = choices.settings(dataset.info.settings, with_paths=False)
        self.identities, self._kept = Identities(dataset.ledger, self._general), kept_videos(dataset.folder)
        self.listed: dict[str, Source] = {}
        self._unknown: list[Source] = []

    def jobs(self, sources: Iterable[Source]) -> Iterator[Job]:
        """Those of the sources that need work, in order, but for those that share other settings."""
        new = [each for each in sources if each.id not in self.listed]
        self._unknown += [each for each in new if not self._dataset.ledger.get(each.id)]
        return self._jobs(self.identities.resolve(with_times_of_copies(new)))

    def _jobs(self, sources: Iterable[Source]) -> Iterator[Job]:
        by_settings = defaultdict(list)
        for given in sources:
            record = self._dataset.ledger.get(given.id)
            earlier = self.identities.predecessor(given)
            stored = measures_of(earlier) if earlier else self._dataset.info.settings
            source = with_wishes(
                given, self._choices, stored, record.spans if record and record.is_detected else []
            )
            if self.listed.setdefault(source.id, source) is not source or not self.admits(source.id):
                continue
            if not self._is_settled(source):
                by_settings[self._detecting(source)].append(source)
                continue
            if record and record.is_detected and (news := self._news(source, record)):
                self.identities.amended[source.id] |= news
            if self._lacks_video(source):
                yield self._job([source], self._detecting(source), only_keeps_video=True)
        for detecting, own in by_settings.items():
            for is_photo, alike in itertools.groupby(own, lambda source: source.kind == "photo"):
                while group := list(itertools.islice(alike, PHOTOS_A_JOB if is_photo else 1)):
                    yield self._job(group, detecting)

    def reconsider(self) -> Iterator[Job]:
        """After the jobs: files replace their earlier versions, and new duplicates count."""
        self.identities.replace_earlier_versions(self.listed.values())
        copies = [each for each in self._unknown if self._state_of(each.id) == "duplicate"]
        self._unknown = []
        return self._jobs(self.identities.resolve(copies))

    def admits(self, identity: str) -> bool:
        """Whether a source with that id or digest may enter. One that was removed must be allowed again."""
        dataset = self._dataset
        if self._general.allow_removed and dataset.has_removed(identity):
            dataset.update(removed=dataset.info.removed - {tombstone(identity)})
        return not dataset.has_removed(identity)

    def failure_key(self, source: Source) -> str:
        """Fresh cookies, another proxy or a newer yt-dlp may be let in. No password enters the key."""
        settings, login = self._general, list[object]()
        if source.kind in ("link", "playlist"):
            login.append(_yt_dlp_version())
            login.append(settings.cookies and settings.cookies.exists() and settings.cookies.stat().st_mtime)
            login.append(settings.proxy and redact(settings.proxy.get_secret_value()))
        return key_of(
            repr(
                [
                    self._detecting(source),
                    source.spans,
                    source.folder_fps,
                    login,
                    settings.creative_commons,
                    settings.max_hours,
                ]
            )
        )

    def _job(self, sources: list[Source], detecting: str, only_keeps_video: bool = False) -> Job:
        job = Job(self._dataset.folder.uri, self._dataset.claim, sources, *self._prepared(detecting))
        if (record := self._dataset.ledger.get(job.source.id)) and record.is_detected:
            job.stored, job.kept_video = record, self._kept.get(record.id)
            batch = self._dataset.ledger.batch_of(record.id)
            job.stored_texts = batch.file("texts") if "texts" in batch.files else None
        job.only_keeps_video = only_keeps_video
        return job

    def _news(self, source: Source, record: SourceRecord) -> dict[str, Any]:
        """What has changed of a source and asks for no new detection. Subtitles that have gone stay."""
        news: dict[str, Any] = dict(source.measures) if source.measures != measures_of(record) else {}
        if source.kind == "video" and self._stored(source).get("motion") and record.found:
            key = subtitles_key(Path(source.uri))
            news |= {"subtitles_key": key} if key not in (None, record.subtitles_key) else {}
        return news

    def _lacks_video(self, source: Source) -> bool:
        record = self._dataset.ledger.get(source.id)
        is_detected_link = source.kind == "link" and record is not None and record.is_detected
        is_asked = self._choices.chosen.get("keep_videos") is True
        return is_asked and is_detected_link and source.id not in self._kept

    def _stored(self, source: Source) -> Stored:
        """The source's own settings, or those of its file's earlier version, and else the dataset's."""
        earlier = self.identities.predecessor(source)
        stage = self._dataset.ledger.batch_of(earlier.id).detected_with if earlier else None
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
        if source.kind in ("video", "photo") and self.identities.is_edited(source, record):
            return False
        if record.state == "done" and self._is_taken_otherwise(source, record):
            return False
        if record.state == "duplicate":
            is_judged_again = self._general.upgrade and was_matched_by_pictures_alone(
                record, self._dataset.ledger
            )
            return self._state_of(record.duplicate_of or "") == "done" and not is_judged_again
        if self._state_of(source.id) == "excluded":
            return True
        if record.is_detected:  # one that is done has a cause only if it has lost hands
            is_whole = not (record.state == "done" and record.cause)
            return is_whole and not self._is_asked_again(source, self._dataset.ledger.batch_of(source.id))
        # With openpose-json, the fault may lie in the folder beside the video, which can have been mended.
        may_pass = self._general.retry_failed or self._general.detector == "openpose-json"
        return record.permanent and not may_pass and record.failure_key == self.failure_key(source)

    def _is_taken_otherwise(self, source: Source, record: SourceRecord) -> bool:
        """Hands that came from a labels-only copy cannot be fitted again for new measures."""
        is_refittable = self._dataset.ledger.batch_of(record.id).origin == "collect"
        has_other_frames = (source.spans, source.folder_fps) != (record.spans, record.folder_fps)
        return has_other_frames or not (is_refittable or source.measures == measures_of(record))

    def _state_of(self, source_id: str) -> str | None:
        record = self._dataset.ledger.get(source_id)
        return self.identities.amended.get(source_id, {}).get("state") or (record.state if record else None)

    def _is_asked_again(self, source: Source, batch: Batch) -> bool:
        """Other settings or other weights ask for a new detection. A newer detector alone does not."""
        stored, wanted = self._stored(source), json.loads(detecting := self._detecting(source))
        had = {"motion": False, **stored, "fps": frame_rate(stored)}
        changed = {
            name for name, value in (wanted | {"fps": frame_rate(wanted)}).items() if value != had.get(name)
        }
        changed -= {"fps", "motion"} if source.kind == "photo" else set()
        may_differ = self._general.upgrade or {"detector", "weights", "network"} & self._choices.chosen.keys()
        if changed - {"weights", "network"} or not (may_differ and batch.detector and batch.detected_with):
            return bool(changed)
        then, now = batch.detector, self._prepared(detecting)[1]
        if (now.version, Detect.version) != (then.version, batch.detected_with.version):
            return self._general.upgrade or bool(changed)
        return now.sha256 != then.sha256 if now.sha256 else bool(changed)
