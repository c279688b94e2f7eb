"""Sorts yt-dlp's error messages into failures that last and failures that pass."""

import re

from handmill.errors import BotCheckError, NotYetError, PermanentError, RateLimitError, SourceError
from handmill.media.links import redact

LIVE = "live streams are refused until they have ended"

_Cause = tuple[type[SourceError], str]
_RATE_LIMIT = (RateLimitError, "the site limits the rate of requests")
_OUT_OF_DATE = (SourceError, "the site offers no video stream, or yt-dlp is out of date")

# The first match wins: YouTube's rate limit, for one, begins "Video unavailable".
_PASSING: dict[str, _Cause] = {
    r"try again later|HTTP Error 429|rate.limit|content isn.t available": _RATE_LIMIT,
    r"not a bot|captcha|IP is likely": (
        BotCheckError,
        "the site wants proof of a person: wait, or give cookies",
    ),
    r"No space left|Disk quota exceeded": (SourceError, "the disk is full"),
    r"ProxyError|connect to proxy|HTTP Error 407": (SourceError, "the proxy cannot be used"),
    r"timed out|HTTP Error 408": (SourceError, "the server did not answer in time"),
    r"HTTP Error 5\d\d": (SourceError, "the server has a fault"),
    r"fragment|HTTP Error 404.*Giving up": (SourceError, "a fragment of the stream is missing"),
    r"more expected|too short|Connection (reset|aborted|broken)": (SourceError, "the connection was cut"),
    r"Connection refused|resolve|Name or service|unreachable": (SourceError, "the host cannot be reached"),
    r"format is not available|to be reloaded|(on|in) this app|any player response": _OUT_OF_DATE,
    r"live event|premieres? (in|will)|processing this video": (NotYetError, LIVE),
}
_PERMANENT: dict[str, _Cause] = {
    r"HTTP Error (404|410)": (PermanentError, "the link is dead"),
    r"private video|video is private": (PermanentError, "the video is private"),
    r"age.restricted|members|payment|sign in|log ?in|Error 401": (PermanentError, "the video needs cookies"),
    r"your (country|location)|geo.?restr|blocked|Error (403|451)": (PermanentError, "the video is blocked"),
    r"removed|terminated|deleted|no longer av|does not exist": (PermanentError, "the video was removed"),
    r"DRM": (PermanentError, "the video is protected by DRM"),
    r"Unsupported URL|not a valid URL|is unusual": (PermanentError, "the link leads to no video"),
    r"(video|recording) (is )?(un|not )available|Error 4\d\d": (PermanentError, "the video is unavailable"),
}
_PREFIX = re.compile(r"^(ERROR: |\s)*(\[[\w:]+\] )?([^\s:]+: )?")
_ADVICE = re.compile(r"( \(caused by |[;.]? (please report this|Use --|See +http)).*", re.DOTALL)


def classify(message: str, is_transferring: bool) -> SourceError:
    """The error for a message, on one line and without credentials. An unknown failure is passing.

    So is a refusal during the transfer: the site has just offered the video, and its links expire.
    """
    detail = " ".join(redact(_ADVICE.sub("", _PREFIX.sub("", message))).split())[:300]
    without_links = re.sub(r"\S*/\S*", "", detail)
    for pattern, (kind, cause) in (_PASSING if is_transferring else _PASSING | _PERMANENT).items():
        if re.search(pattern, without_links, re.IGNORECASE):
            return kind(f"{cause} ({detail})")
    return SourceError(f"the download failed ({detail})")
