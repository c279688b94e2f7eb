"""Where tasks run: on this process's threads, or on a Dask cluster."""

import ipaddress
import logging
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from prefect.context import hydrated_context, serialize_context
from prefect.settings import get_current_settings

from handmill.devices import MOST_PARTS_A_GPU, parts_at_once
from handmill.errors import UsageError
from handmill.settings import Running
from handmill.threads import CORES

R = TypeVar("R")
# Sources in hand beyond those that are being detected: these download meanwhile.
_AHEAD = 2
log = logging.getLogger(__name__)


class Threads:
    """Functions run in the flow's context, so that the tasks that they call belong to its run."""

    def __init__(self, pool: ThreadPoolExecutor, width: int) -> None:
        self._pool, self._width = pool, width

    def width(self) -> int:
        """How many sources to have in hand at once. This bounds the scratch disk too."""
        return self._width

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A future with the methods of `concurrent.futures.Future`."""
        return self._pool.submit(copy_context().run, function, *arguments)

    def run(self, function: Callable[..., R], *arguments: Any) -> R:
        return function(*arguments)


class Cluster(Threads):
    """With a CUDA device, tasks go only to workers that were started with a GPU resource.

    Each takes a share of it, so that a worker's threads fill its batches from several sources.
    """

    def __init__(self, client: Any, device: str) -> None:
        self._client = client
        self._resources = {"GPU": 1 / MOST_PARTS_A_GPU} if device != "cpu" else None
        self._workers: set[str] = set()
        if not self._suitable():
            hint = ' with --resources "GPU=1"' if self._resources else ""
            log.warning("The cluster has no suitable worker yet. The run waits for one%s.", hint)

    def width(self) -> int:
        workers = self._suitable()
        for address in self._workers - workers.keys():
            log.warning("The Dask worker %s has died or left. Its sources go to another.", address)
        self._workers = set(workers)
        return sum(workers.values()) + _AHEAD

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        call = partial(_in_context, serialize_context(), function, *arguments)
        return self._client.submit(call, resources=self._resources, pure=False)

    def run(self, function: Callable[..., R], *arguments: Any) -> R:
        return cast(R, self.submit(function, *arguments).result())

    def _suitable(self) -> dict[str, int]:
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        needed = set(self._resources or ())
        return {name: each["nthreads"] for name, each in workers.items() if needed <= set(each["resources"])}


def _in_context(context: dict[str, Any], function: Callable[..., R], *arguments: Any) -> R:
    with hydrated_context(context):
        return function(*arguments)


@contextmanager
def workers_for(settings: Running) -> Iterator[Threads]:
    if settings.scheduler is None:
        width = parts_at_once(settings.device, CORES) + _AHEAD
        with ThreadPoolExecutor(width) as threads:
            yield Threads(threads, width)
        return
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: install handmill's dask extra") from None
    try:
        _require_reachable_server(settings.scheduler)
        client = Client(settings.scheduler, set_as_default=False)
    except OSError as error:
        raise UsageError(f"cannot reach the Dask scheduler at {settings.scheduler}: {error}") from None
    with closing(client):
        yield Cluster(client, settings.device)


def _require_reachable_server(scheduler: str) -> None:
    if _is_loopback(get_current_settings().api.url or "") and not _is_loopback(scheduler):
        raise UsageError(
            "the cluster's workers need a Prefect server that they can reach: set PREFECT_API_URL"
        )


def _is_loopback(address: str) -> bool:
    host = urlsplit(address if "://" in address else f"//{address}").hostname or "localhost"
    return ipaddress.ip_address(socket.getaddrinfo(host, None)[0][4][0]).is_loopback
