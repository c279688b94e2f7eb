"""Recognises links as people write them, and keeps their credentials out of sight."""

import re
from urllib.parse import SplitResult, parse_qs, urlencode, urlsplit, urlunsplit

YOUTUBE = "https://www.youtube.com"
WATCH = f"{YOUTUBE}/watch?v="

_LONGEST_LINK = 8192
_VIDEO_ID = re.compile(r"[\w-]{11}", re.ASCII)
# Words and folder names of eleven letters are not ids. Only 16 characters can end a real id.
_WORDS = re.compile(r"[A-Z]?[a-z]+(_[a-z]+)+|[A-Z]?[a-z][a-z-]+[^cgkosw\W\dA-Z]")
_PLAYLIST_ID = re.compile(r"(PL|UU|OLAK5uy_)[\w-]{16,}", re.ASCII)
_CHANNEL_ID = re.compile(r"UC[\w-]{22}", re.ASCII)
_YOUTUBE_HOST = re.compile(r"((www|m|music)\.)?(youtube(-nocookie)?\.com|youtu\.be)")
_SEARCHES = ("search_query", "query", "sp")
_NO_CHANNEL = ("", "watch", "playlist", "shorts", "embed", "live", "v", "e", "feed", "redirect", "post")
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_ADDRESS = re.compile(r"(localhost|\d+(\.\d+){3})(:\d+)?/")
_SITE = re.compile(r"(www\.[\w.-]+|[\w.-]+\.(com|org|net|edu|gov|info|[a-z]{2}))(:\d+)?/", re.IGNORECASE)

_USER = re.compile(r"(?<=://)(?![^/\s:@]+(:\d+)?[/?#])\S*@|(?<![^\s'\"(])[^\s/:@'\"(]+:(?!//)\S*@")
_QUERY = re.compile(r"(?<=\S)[?#]([^\s'\"]*[^\s'\".,:;)])")
_PUBLIC_PARAMETER = re.compile(
    r"(v|id|list|p|page|video|video_?id|file|filename|name|format|t|search_query)=[^?;@#]*", re.I
)
# The parts of a signed link to S3, Google Cloud Storage or CloudFront, which change while the file does not.
_SIGNATURE = re.compile(r"(x-amz-.*|x-goog-.*|signature|expires|policy|key-pair-id|awsaccesskeyid)=", re.I)
# Other sites' proofs of access. Beside a link that names its file, they cannot be what picks the video.
_PROOF = re.compile(r"(((access|auth)_?)?token|__token__|auth(_key)?|jwt|sig|hmac|hdnt[ls])=", re.I)
# The terms that come with a proof, the last of them Azure's. Alone, such short names may mean anything.
_TERMS = re.compile(r"(exp(ire|iry)?|valid(from|to)|s[vert]|spr?|sk(oid|tid|[tesv]))=", re.I)
_NAMED_FILE = re.compile(
    r"/(?!(video|movie|clip|media|file|download|get|play(back|list)?|stream|index|master|manifest|source)\.)"
    r"[^/]+\.(mp4|m4v|mov|mkv|webm|avi|m3u8|mpd)$",
    re.I,
)
# A session in the path, as Java's and ASP.NET's servers write it.
_SESSION = re.compile(r";\w*sess(ion)?_?id=[^/;?#'\"]*|/\((?:[A-Z]\([\w-]+\))+\)(?=/)", re.I)
_SECRET_PARAMETER = re.compile(r";(sess\w*|sid|\w*token|auth\w*|sig\w*)=[^/;?#'\"]*", re.I)
_PATH_PARAMETER = re.compile(r"(;[\w.-]+=)[^/;?#&'\"]*[^/;?#&'\".,:)]")


def canonical_link(text: str) -> str | None:
    """The one spelling of a link or bare YouTube id; None if the text is neither.

    Raises ValueError, with the cause, for a link that cannot lead to a video.
    """
    if _VIDEO_ID.fullmatch(text) and not _WORDS.fullmatch(text):
        return WATCH + text
    if _PLAYLIST_ID.fullmatch(text):
        return f"{YOUTUBE}/playlist?list={text}"
    if _CHANNEL_ID.fullmatch(text):
        return f"{YOUTUBE}/channel/{text}"
    if _SCHEME.match(text):
        return _canonical_url(text)
    if _ADDRESS.match(text):
        return _canonical_url(f"http://{text}")
    return _canonical_url(f"https://{text}") if _SITE.match(text) else None


def identity(link: str) -> str:
    """What tells this link from others: all of it but its login, its session and its signature."""
    parts = urlsplit(link)
    path = _SESSION.sub("", parts.path)
    query = [item for item in parts.query.split("&") if not _SIGNATURE.match(item)]
    if _NAMED_FILE.search(path) and any(map(_PROOF.match, query)):
        query = [item for item in query if not (_PROOF.match(item) or _TERMS.match(item))]
    return urlunsplit(
        parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, query="&".join(query))
    )


def redact(text: str) -> str:
    """The text without logins and sessions in its links, and without values not known to be public."""
    return re.sub(r"\S+", _redact_word, text)


def without_secrets(path: str) -> str:
    """A link's path, or its last part, without the parameters that are known to be secret."""
    return _SECRET_PARAMETER.sub("", _SESSION.sub("", path))


def _redact_word(word: re.Match[str]) -> str:
    if len(word[0]) > _LONGEST_LINK:  # The patterns take quadratic time.
        return "REDACTED"
    text = word[0]
    if "/" in text or "@" in text:
        text = _PATH_PARAMETER.sub(r"\1REDACTED", _QUERY.sub(_redact_query, _USER.sub("", text)))
    return without_secrets(text)  # A title may be a link's last part.


def _redact_query(query: re.Match[str]) -> str:
    return query[0][0] + re.sub(r"[^&#]+", _redact_parameter, query[1])


def _redact_parameter(parameter: re.Match[str]) -> str:
    if _PUBLIC_PARAMETER.fullmatch(parameter[0]):
        return parameter[0]
    name, _, value = parameter[0].partition("=")
    return f"{name}=REDACTED" if value.strip("=") else "REDACTED"


def _canonical_url(text: str) -> str:
    if len(text) > _LONGEST_LINK:
        raise ValueError(f"a link may have at most {_LONGEST_LINK} characters")
    try:
        parts = urlsplit(text.replace("&amp;", "&").replace(" ", "%20"))
        host, _ = parts.hostname, parts.port
    except ValueError:  # Its message may quote a password.
        raise ValueError("the link's host or port is malformed") from None
    if parts.scheme not in ("http", "https"):
        raise ValueError("only http and https links are supported")
    if not host:
        raise ValueError("the link names no host")
    if _YOUTUBE_HOST.fullmatch(host):
        return _canonical_youtube(parts, is_short_link=host.endswith("youtu.be"))
    login, at, address = parts.netloc.rpartition("@")
    fragment = "" if parts.fragment.startswith("t=") else parts.fragment
    return urlunsplit(parts._replace(netloc=login + at + address.lower(), fragment=fragment))


def _canonical_youtube(parts: SplitResult, is_short_link: bool) -> str:
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    first, _, rest = parts.path.strip("/").partition("/")
    if is_short_link:
        video_id = first
    elif first in ("shorts", "embed", "live", "v", "e", "watch") and rest not in ("", "videoseries"):
        video_id = rest
    elif "v" in query:
        video_id = query["v"]
    elif "list" in query:
        return f"{YOUTUBE}/playlist?list={query['list']}"
    elif _lists_videos(first, rest, search := {name: query[name] for name in _SEARCHES if name in query}):
        return f"{YOUTUBE}{parts.path.rstrip('/')}?{urlencode(search)}".rstrip("?")
    else:
        raise ValueError("this YouTube link names no video, playlist or channel")
    video_id = re.split("[?&/]", video_id)[0]
    if not _VIDEO_ID.fullmatch(video_id):
        raise ValueError("a YouTube video id has 11 letters, digits, '-' or '_'")
    return WATCH + video_id


def _lists_videos(first: str, rest: str, search: dict[str, str]) -> bool:
    """A channel, by its handle, id or old custom name; a hashtag; or a search."""
    if first == "results":
        return "search_query" in search
    return bool(rest) if first in ("channel", "c", "user", "hashtag") else first not in _NO_CHANNEL
