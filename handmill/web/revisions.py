"""What ties a page to the stored data. `static/outbox.js` is the other half.

A page names the *identity* of its dataset or project in each request, since another may come to be served
at the same address. A write also names the *revision* of each item as the user saw it. Both are digests of
content, so they outlast the server, and undoing a change brings the earlier revision back.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from handmill.errors import UsageError
from handmill.web.server import route

IDENTITY = "Handmill-Identity"
Revisions = dict[str, str]


class StaleError(UsageError):
    """A write rests on something that has changed since the user saw it."""


class Write(BaseModel):
    """`is_retry` says that an earlier attempt may have been stored. Only Python callers may omit `seen`."""

    seen: Revisions | None = None
    is_retry: bool = False

    def require_current(self, now: Mapping[str, str], is_done: Callable[[str], bool]) -> bool:
        """`now` has the items to be changed, and `is_done` tells whether one already is as this write asks.

        Returns False if an earlier attempt has changed any of them.
        """
        changed = [item for item in now if self.seen is not None and self.seen.get(item) != now[item]]
        if stale := [item for item in changed if not (self.is_retry and is_done(item))]:
            what = f"{stale[0]} has" if len(stale) == 1 else f"{stale[0]} and {len(stale) - 1:,} more have"
            raise StaleError(f"{what} changed since this page showed it")
        return not changed


def revision_of(*state: Any) -> str:
    return hashlib.sha256(to_json(state, inf_nan_mode="null")).hexdigest()[:12]


def write_route(path: str, handler: Callable[..., Revisions], body: type[Write]) -> Route:
    """A route that changes stored data. Its handler returns the items' new revisions."""

    def checked(write: Write, **parameters: Any) -> Revisions | Response:
        if write.seen is None:
            raise UsageError("seen: a write must name the revisions that it rests on; reload the page")
        try:
            return handler(write, **parameters)
        except StaleError as error:
            return JSONResponse({"error": str(error)}, 409)

    return route(path, checked, body)


def tied(routes: Sequence[Route], identity: str, name: str) -> list[Route]:
    """The routes, which now tell their identity, and turn away a page that has learnt another."""

    def tie(each: Route) -> Route:
        async def endpoint(request: Request) -> Response:
            if request.headers.get(IDENTITY, identity) != identity:
                error = f"This address now serves {name}, which is not what this page shows."
                return JSONResponse({"error": error}, 412)
            response: Response = await each.endpoint(request)
            response.headers[IDENTITY] = identity
            return response

        return Route(each.path, endpoint, methods=each.methods)

    return [tie(each) for each in routes]
