"""The pace of downloads from one site. It lives on the Prefect server, so all workers and runs share it."""

import time
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from httpx import HTTPStatusError
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.exceptions import ObjectAlreadyExists

from handmill.collection.backoff import pace_of, site_of
from handmill.collection.job import Job
from handmill.media.sources import Source

_POLL_S = 0.5


@dataclass(frozen=True)
class SharedPace:
    job: Job
    limit: str
    pace_s: float

    @classmethod
    def of(cls, job: Job, source: Source) -> "SharedPace":
        return cls(job, f"handmill-{site_of(source)}", pace_of(source, job.settings.pace_s))

    def wait_for_turn(self) -> None:
        if not self.pace_s:
            return
        with get_client(sync_client=True) as client:
            with suppress(ObjectAlreadyExists):
                client.upsert_global_concurrency_limit_by_name(self.limit, 1, 1 / self.pace_s)
            while True:
                try:
                    client.increment_concurrency_slots([self.limit], 1, "rate_limit")
                    return
                except HTTPStatusError as refusal:
                    if refusal.response.status_code != HTTPStatus.LOCKED:
                        raise
                    wait_s = float(refusal.response.headers.get("Retry-After", _POLL_S))
                self._sleep(wait_s)

    def back_off(self, delay_s: float, is_rate_limit: bool) -> None:
        """A rate limit makes every download from the site wait, by using up that much of its allowance."""
        if self.pace_s and is_rate_limit:
            used = GlobalConcurrencyLimitUpdate(active_slots=max(int(delay_s / self.pace_s), 1))
            with get_client(sync_client=True) as client:
                client.update_global_concurrency_limit(self.limit, used)
        self._sleep(delay_s)

    def _sleep(self, seconds: float) -> None:
        """Unlike Prefect's wait between retries, this ends when the run does."""
        until = time.monotonic() + seconds
        while (left_s := until - time.monotonic()) > 0:
            self.job.check()
            time.sleep(min(left_s, _POLL_S))
