"""Sorts yt-dlp's error messages into failures that last and failures that pass."""

import re

from handmill.errors import BotCheckError, PermanentError, RateLimitError, SourceError
from handmill.media.links import redact

# The first match wins: YouTube's rate limit, for one, begins "Video unavailable".
_URGENT: list[tuple[str, type[SourceError], str]] = [
    (r"try again later|HTTP Error 429|rate.limit", RateLimitError, "the site limits the rate of requests"),
    (
        r"not a bot|captcha",
        BotCheckError,
        "the site asks for proof of a person: wait, or give cookies or a proxy",
    ),
    (r"No space left|Disk quota exceeded", SourceError, "the disk is full"),
    (r"ProxyError|connect to proxy|HTTP Error 407", SourceError, "the proxy cannot be used"),
    (r"timed out|HTTP Error 408", SourceError, "the server did not answer in time"),
    (r"HTTP Error 5\d\d", SourceError, "the server has a fault"),
    (r"fragment|HTTP Error 404.*Giving up", SourceError, "a fragment of the stream is missing"),
    (
        r"more expected|IncompleteRead|too short|bytes, expected|Connection (reset|aborted|broken)",
        SourceError,
        "the connection was cut",
    ),
    (r"Connection refused|resolve|Name or service|unreachable", SourceError, "the host cannot be reached"),
]
_PERMANENT = [
    (r"HTTP Error (404|410)", "the link is dead"),
    (r"private video|video is private", "the video is private"),
    (
        r"confirm your age|age.restricted|members|sign in|log ?in|HTTP Error 401",
        "the video needs a login or cookies",
    ),
    (r"your country|geo.?restrict|your location|blocked|HTTP Error (403|451)", "the video is blocked"),
    (r"removed|terminated|deleted|no longer available|does not exist", "the video was removed"),
    (r"live event|premieres? (in|will)", "live streams are refused"),
    (r"DRM", "the video is protected by DRM"),
    (r"Unsupported URL|not a valid URL|extension .* is unusual", "the link leads to no video"),
    (r"video (is )?(unavailable|not available)|HTTP Error 4\d\d", "the video is unavailable"),
]
_NO_FORMAT = (
    r"format is not available|No video formats",
    SourceError,
    "the site offers no video stream, or yt-dlp is out of date",
)
_NOISE = re.compile(
    r"^(ERROR: |\s)*(\[[\w:]+\] )?([^\s:]+: )?|\s*\(caused by .*|[;.]? (please report this|Use --|See +http).*",
    re.S,
)


def classify(message: str, is_transferring: bool) -> SourceError:
    """The error for a message, on one line and without credentials. An unknown failure counts as passing.

    So does a refusal during the transfer: the site has just offered the video, and its links expire.
    """
    detail = " ".join(redact(_NOISE.sub("", message)).split())[:300]
    permanent = [] if is_transferring else [(pattern, PermanentError, cause) for pattern, cause in _PERMANENT]
    without_links = re.sub(r"\S*/\S*", "", detail)
    for pattern, kind, cause in [*_URGENT, *permanent, _NO_FORMAT]:
        if re.search(pattern, without_links, re.IGNORECASE):
            return kind(f"{cause} ({detail})")
    return SourceError(f"the download failed ({detail})")
