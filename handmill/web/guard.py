"""What keeps other sites out. A page elsewhere can make a browser send requests to a loopback port."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY = 1 << 20
# Any port, because an SSH tunnel may change it. Another name is one that DNS has pointed here.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Middleware that refuses what does not come from our own page, or from a program on this machine."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if refusal := _refusal(scope["method"], scope["path"], Headers(scope=scope)):
            app = JSONResponse({"error": refusal[1]}, refusal[0])
        await app(scope, receive, send_with_headers)


def _refusal(method: str, path: str, headers: Headers) -> tuple[int, str] | None:
    host, is_read = headers.get("host", ""), method in ("GET", "HEAD")
    if not _OWN_HOST.fullmatch(host):
        return 403, "this server answers only as 127.0.0.1 or localhost"
    is_foreign = headers.get("origin", f"http://{host}") != f"http://{host}"
    is_foreign |= headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if is_foreign and not (is_read and path == "/"):  # a link from elsewhere may open the page
        return 403, "this server takes requests only from its own page"
    if is_read:
        return None
    if headers.get("content-type", "").partition(";")[0] != "application/json":  # no form can send that
        return 415, "send application/json"
    length = headers.get("content-length", "")
    if "transfer-encoding" in headers or not length.isdigit() or int(length) > LARGEST_BODY:
        return 413, f"send a Content-Length of at most {LARGEST_BODY} bytes"
    return None
