"""The sources of one run: which of them need work, and what became of each."""

import logging
from collections.abc import Iterable

from handmill.collection.job import Job
from handmill.collection.summary import Summary
from handmill.media.sources import Source
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import SourceRecord

log = logging.getLogger(__name__)


class Roster:
    def __init__(self, dataset: Dataset, job: Job) -> None:
        self._dataset, self._job = dataset, job
        self._listed: dict[str, None] = {}
        self._failures: dict[str, SourceRecord] = {}
        self.to_do = self.done = 0

    def enrol(self, sources: Iterable[Source]) -> list[Source]:
        """Those of the sources that need work."""
        wanted = []
        for source in sources:
            if source.id in self._listed or self._dataset.owns(source.uri):
                continue
            if self._dataset.has_removed(source.id):
                log.info("Skipping %s, which was removed from the dataset.", source.id)
                continue
            self._listed[source.id] = None
            if not self._is_settled(source):
                wanted.append(source)
        self.to_do += len(wanted)
        return wanted

    def enrol_playlist(self, playlist: Source, videos: Iterable[Source]) -> list[Source]:
        """A playlist has no record of its own, so every run looks for new videos in it."""
        self._failures.pop(playlist.id, None)
        self._dataset.ledger.forget({playlist.id})
        self.done += 1
        return self.enrol(videos)

    def note(self, records: Iterable[SourceRecord]) -> None:
        for record in records:
            self.done += 1
            if record.state == "done":
                self._failures.pop(record.id, None)
            else:
                self._failures[record.id] = record

    def summary(self, problems: list[str]) -> Summary:
        records = (self._failures.get(listed) or self._dataset.ledger.get(listed) for listed in self._listed)
        return Summary(self._job.out, [record for record in records if record], problems)

    def _is_settled(self, source: Source) -> bool:
        """Whether the ledger's word on the source still stands under the job's settings."""
        record, job = self._dataset.ledger.get(source.id), self._job
        if record is None:
            return False
        if record.state in ("done", "duplicate"):
            return record.key == job.detection_key(source.kind)
        # With openpose-json, the fault may lie in the folder beside the video, which can have been mended.
        is_final = (
            record.permanent and not job.settings.retry_failed and job.settings.detector != "openpose-json"
        )
        return is_final and record.key == job.failure_key(source.kind)
