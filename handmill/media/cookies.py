"""Reads a user's cookie file for yt-dlp."""

import io
import re
from pathlib import Path

from handmill.errors import UsageError

_COOKIE = re.compile(r"[^\t]+\t(TRUE|FALSE)\t[^\t]*\t(TRUE|FALSE)\t[\d.]*\t[^\t]*\t[^\t]*")


def checked_copy(path: Path) -> io.StringIO:
    """yt-dlp never sees the file itself: it would write to it, and print its bad lines."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise UsageError(f"the cookie file {path} cannot be read ({error.strerror})") from None
    cookies = ["# Netscape HTTP Cookie File"]
    for number, line in enumerate(lines, start=1):
        cookie = line.removeprefix("#HttpOnly_")
        if _COOKIE.fullmatch(cookie) and not cookie.startswith("#"):
            domain, _, rest = cookie.split("\t", 2)
            cookies.append(f"{domain}\t{str(domain.startswith('.')).upper()}\t{rest}")
        elif cookie.strip() and not cookie.startswith("#"):
            raise UsageError(
                f"{path}, line {number}: not a cookie in Netscape format (seven tab-separated fields)"
            )
    return io.StringIO("\n".join(cookies) + "\n")
