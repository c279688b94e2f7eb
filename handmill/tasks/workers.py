"""Where tasks run: on this process's threads, or on a Dask cluster."""

import ipaddress
import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from prefect import Task
from prefect.settings import get_current_settings
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import opaque

from handmill.errors import UsageError
from handmill.settings import Running
from handmill.threads import CORES

R = TypeVar("R")
# Sources in hand beyond one a core: these download while the others are detected.
_AHEAD = 2
log = logging.getLogger(__name__)


class Threads:
    def __init__(self, runner: Any) -> None:
        self._runner = runner

    def width(self) -> int:
        """How many sources to have in hand at once. This bounds the scratch disk too."""
        return CORES + _AHEAD

    def submit(self, task: Task[..., Any], **arguments: Any) -> Any:
        """A future of the task's final state, with the methods of `concurrent.futures.Future`."""
        return self._runner.submit(task, unvisited(**arguments)).wrapped_future

    def run(self, task: Task[..., R], **arguments: Any) -> R:
        return cast(R, task(**unvisited(**arguments)))


class Cluster(Threads):
    """With a CUDA device, tasks go only to workers that were started with a GPU resource."""

    def __init__(self, client: Any, device: str) -> None:
        self._client = client
        self._resources = {"GPU": 1} if device != "cpu" else None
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

    def submit(self, task: Task[..., Any], **arguments: Any) -> Any:
        options = {"return_type": "state", "resources": self._resources, "pure": False}
        return self._client.submit(task, parameters=arguments, **options)

    def run(self, task: Task[..., R], **arguments: Any) -> R:
        return cast(R, self.submit(task, **arguments).result().result())

    def _suitable(self) -> dict[str, int]:
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        needed = set(self._resources or ())
        return {name: each["nthreads"] for name, each in workers.items() if needed <= set(each["resources"])}


@contextmanager
def workers_for(settings: Running) -> Iterator[Threads]:
    if settings.scheduler is None:
        with ThreadPoolTaskRunner[Any](max_workers=CORES + _AHEAD) as threads:
            yield Threads(threads)
        return
    try:
        from prefect_dask.client import PrefectDaskClient
    except ImportError:
        raise UsageError("--scheduler needs prefect-dask: install handmill's dask extra") from None
    try:
        _require_reachable_server(settings.scheduler)
        # DaskTaskRunner would prefer any client that the caller has open, as notebooks do.
        client = PrefectDaskClient(settings.scheduler, set_as_default=False)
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


def unvisited(**arguments: Any) -> dict[str, Any]:
    """Prefect would otherwise walk through every record of every argument, in search of futures."""
    return {name: opaque(value) for name, value in arguments.items()}
