"""Follows a yt-dlp session: its log, its progress and its refused requests."""

import logging
from collections.abc import Callable
from typing import Any

from handmill.errors import PermanentError, RateLimitError, SourceError
from handmill.media import links
from handmill.media.failures import classify, wait_asked_s

logger = logging.getLogger(__name__)


class Listener:
    """yt-dlp's logger and progress hook. yt-dlp rewraps exceptions, so the one that stops it is kept here."""

    def __init__(self, on_progress: Callable[[], None], max_bytes: int) -> None:
        self.on_progress, self.max_bytes = on_progress, max_bytes
        self.stopped_by: BaseException | None = None
        self.is_transferring = False
        self.last_error = "no cause given"
        self.rate_limit: RateLimitError | None = None
        self.retry_after_s: float | None = None

    def debug(self, message: str) -> None:
        logger.debug("yt-dlp: %s", links.redact(message))
        self.progress({})

    def warning(self, message: str) -> None:
        logger.info("yt-dlp: %s", links.redact(message))
        if isinstance(error := classify(message, self.is_transferring), RateLimitError):
            error.retry_after_s, self.rate_limit = self.retry_after_s, error

    def explain(self, message: str) -> SourceError:
        """Of YouTube's rate limit yt-dlp may only warn, and then fail for lack of a page."""
        error = classify(message, self.is_transferring)
        if isinstance(error, RateLimitError):
            error.retry_after_s = self.retry_after_s
        is_vague = type(error) is SourceError and not self.is_transferring
        return self.rate_limit if is_vague and self.rate_limit else error

    def request(self, urlopen: Callable[[Any], Any], request: Any) -> Any:
        """Stands in for `YoutubeDL.urlopen`, since yt-dlp's messages leave out a refusal's headers."""
        from yt_dlp.networking.exceptions import HTTPError

        try:
            return urlopen(request)
        except HTTPError as error:
            self.retry_after_s = wait_asked_s(error.response.get_header("Retry-After") or "")
            raise

    def error(self, message: str) -> None:
        self.last_error = message

    def progress(self, status: dict[str, Any]) -> None:
        try:
            self.on_progress()
            if max(status.get("downloaded_bytes") or 0, status.get("total_bytes") or 0) > self.max_bytes:
                raise PermanentError(
                    f"the file is over the limit of {self.max_bytes // 10**9} GB", "too-long"
                )
        except BaseException as error:
            self.stopped_by = self.stopped_by or error
            raise
