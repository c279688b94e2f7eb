"""Sorts yt-dlp's error messages into failures that pass, refusals, and faults of the video itself."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from handmill.errors import (
    BotCheckError,
    NotYetError,
    PermanentError,
    RateLimitError,
    RefusedError,
    SourceError,
)
from handmill.media.links import redact

_SENTENCES = {
    "rate-limit": "the site limits the rate of requests",
    "bot-check": "the site wants proof of a person: wait, or give cookies",
    "disk-full": "the disk is full",
    "proxy": "the proxy cannot be used",
    "timeout": "the server did not answer in time",
    "server": "the server has a fault",
    "fragment": "a fragment of the stream is missing",
    "cut": "the connection was cut",
    "unreachable": "the host cannot be reached",
    "no-stream": "the site offers no video stream, or yt-dlp is out of date",
    "live": "live streams are refused until they have ended",
    "not-live": "the channel is not live",
    "dead": "the link is dead",
    "private": "the video is private",
    "restricted": "the video needs cookies",
    "blocked": "the video is blocked",
    "removed": "the video was removed",
    "drm": "the video is protected by DRM, or yt-dlp is out of date",
    "sign-in": "the site wants a login: give cookies, or update yt-dlp",
    "forbidden": "the site refuses access",
    "no-video": "the link leads to no video",
    "unavailable": "the video is unavailable",
    "unknown": "the download failed",
}
LIVE = _SENTENCES["live"]

_Rules = tuple[tuple[str, type[SourceError], str], ...]
# The first match wins: YouTube's rate limit, for one, begins "Video unavailable".
_PASSING: _Rules = (
    ("rate-limit", RateLimitError, r"try again later|HTTP Error 429|rate.limit|content isn.t available"),
    ("bot-check", BotCheckError, r"not a bot|captcha|IP is likely"),
    ("disk-full", SourceError, r"No space left|Disk quota exceeded"),
    ("proxy", SourceError, r"ProxyError|connect to proxy|HTTP Error 407"),
    ("timeout", SourceError, r"timed out|HTTP Error 408"),
    ("server", SourceError, r"HTTP Error 5\d\d"),
    ("fragment", SourceError, r"fragment|HTTP Error 404.*Giving up"),
    ("cut", SourceError, r"more expected|too short|Connection (reset|aborted|broken)"),
    ("unreachable", SourceError, r"Connection refused|resolve|Name or service|unreachable"),
    (
        "no-stream",
        SourceError,
        r"format is not available|to be reloaded|(on|in) this app|any player response",
    ),
    ("live", NotYetError, r"live event|premieres? (in|will)|processing this video"),
    ("not-live", NotYetError, r"not currently live"),
)
_LASTING: _Rules = (
    ("unavailable", RefusedError, r"(API page|JSON metadata).*HTTP Error (404|410)"),
    ("dead", PermanentError, r"HTTP Error (404|410)"),
    ("private", PermanentError, r"private video|video is private"),
    ("restricted", PermanentError, r"age.restricted|confirm your age|members|payment"),
    ("blocked", PermanentError, r"your (country|location)|geo.?restr|blocked it|copyright|Error 451"),
    ("removed", PermanentError, r"removed|terminated|deleted|no longer av|does not exist"),
    ("removed", PermanentError, r"recording is not available"),
    ("drm", RefusedError, r"DRM"),
    ("sign-in", RefusedError, r"sign in|log ?in|Error 401"),
    ("forbidden", RefusedError, r"blocked|Error 403"),
    ("no-video", RefusedError, r"Unsupported URL|not a valid URL|is unusual|does not have a \w+ tab"),
    ("unavailable", RefusedError, r"(video|recording) (is )?(un|not )available|Error 4\d\d"),
)
_PREFIX = re.compile(r"^(ERROR: |\s)*(\[[\w:]+\] )?([^\s:]+: )?")
_ADVICE = re.compile(r"( \(caused by |[;.]? (please report this|Use --|See +http)).*", re.DOTALL)


def classify(message: str, is_transferring: bool) -> SourceError:
    """The error for a message, on one line and without credentials. An unknown failure is passing.

    So is a refusal during the transfer: the site has just offered the video, and its links expire.
    """
    detail = " ".join(redact(_ADVICE.sub("", _PREFIX.sub("", message))).split())[:300]
    without_links = re.sub(r"\S*/\S*", "", detail)
    for cause, kind, pattern in _PASSING if is_transferring else _PASSING + _LASTING:
        if re.search(pattern, without_links, re.IGNORECASE):
            return kind(f"{_SENTENCES[cause]} ({detail})", cause)
    return SourceError(f"{_SENTENCES['unknown']} ({detail})", "unknown")


def wait_asked_s(retry_after: str) -> float | None:
    """The seconds in a Retry-After header, which holds either their number or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        until = parsedate_to_datetime(retry_after)
    except ValueError:
        return None
    return max((until.replace(tzinfo=until.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0.0)
