"""The same video or photo under another name."""

from collections import defaultdict

from handmill.media.fingerprint import same_video


class Originals:
    """Sources by their bytes and, so that few pairs are compared, videos by their length in seconds."""

    def __init__(self) -> None:
        self._by_digest: dict[str, str] = {}
        self._by_length: dict[int, dict[str, str]] = defaultdict(dict)

    def add(self, source_id: str, digest: str | None, duration_s: float, fingerprint: str | None) -> None:
        if digest:
            self._by_digest[digest] = source_id
        if fingerprint:
            self._by_length[round(duration_s)][source_id] = fingerprint

    def find(
        self, source_id: str, digest: str | None, duration_s: float, fingerprint: str | None
    ) -> str | None:
        """The id of another source with this content, if there is one."""
        if digest in self._by_digest:
            return None if self._by_digest[digest] == source_id else self._by_digest[digest]
        if fingerprint:
            for length in range(round(duration_s) - 1, round(duration_s) + 2):
                for other_id, other in self._by_length[length].items():
                    if other_id != source_id and same_video(fingerprint, other):
                        return other_id
        return None
