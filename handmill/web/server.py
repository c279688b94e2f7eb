"""The loopback server: one page, the shared static files, and the page's own routes."""

import json
import mimetypes
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from handmill.errors import UsageError
from handmill.hand.skeleton import JOINT_NAMES, PARENTS
from handmill.storage.claim import BusyError
from handmill.web.guard import Guard

STATIC = Path(__file__).parent / "static"
LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8765
_SKELETON_JS = (
    f"export const JOINT_NAMES = {json.dumps(JOINT_NAMES)};\nexport const PARENTS = {PARENTS.tolist()};\n"
)

mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it text/plain


def route(path: str, handler: Callable[..., Any], body: type[BaseModel] | None = None) -> Route:
    """A GET route or, with `body`, a POST route whose handler gets the validated body first.

    The path's parameters arrive by name. The handler runs in a thread, and returns a Response or anything
    that can be JSON, arrays included (NaN becomes null). A UsageError reaches the page as its message.
    The status is 503 if the same request may work later.
    """

    def respond(content: bytes, parameters: dict[str, Any]) -> Response:
        try:
            result = handler(*([body.model_validate_json(content)] if body else []), **parameters)
        except ValidationError as error:
            problem = error.errors()[0]
            return JSONResponse({"error": f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"}, 400)
        except (UsageError, OSError) as error:
            return JSONResponse({"error": str(error)}, 503 if isinstance(error, BusyError | OSError) else 400)
        if isinstance(result, Response):
            return result
        encoded = to_json(result, inf_nan_mode="null", fallback=lambda array: array.tolist())
        return Response(encoded, media_type="application/json")

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(respond, await request.body() if body else b"", request.path_params)

    return Route(path, endpoint, methods=["POST" if body else "GET"])


@contextmanager
def running(page: str, routes: Sequence[BaseRoute], port: int | None = None) -> Iterator[str]:
    """Serve static/`page` and the routes from a thread. Yields the address.

    Without a port it takes the default one or, if that is in use, any that is free.
    """
    shared = [
        route("/", lambda: FileResponse(STATIC / page)),
        route("/static/skeleton.js", lambda: Response(_SKELETON_JS, media_type="text/javascript")),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    app = Guard(Starlette(routes=[*routes, *shared]))
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    with _listen(port) as listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def serve(page: str, routes: Sequence[BaseRoute], port: int | None = None, open_browser: bool = True) -> None:
    """Serve until Ctrl-C."""
    with running(page, routes, port) as address, suppress(KeyboardInterrupt):
        announce(address, open_browser)
        while True:  # on Windows a wait without a timeout would miss Ctrl-C
            threading.Event().wait(1)


def announce(address: str, open_browser: bool) -> None:
    """Print the address and, for a person at a desktop, open it."""
    print(f"Open {address} (Ctrl-C stops the server)", flush=True)
    has_desktop = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if open_browser and has_desktop and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, DEFAULT_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise UsageError(f"cannot listen on port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small answer waits 40 ms
    return listener
