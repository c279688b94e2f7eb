"""handmill as a service: a Prefect server, the work pool, the deployments and a worker."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from prefect import Flow, get_client, settings
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.states import Crashed
from prefect.workers.process import ProcessWorker

from handmill.flows.annotate import annotate
from handmill.flows.collect import collect
from handmill.flows.train import train
from handmill.launch.server import SERVER_MODULE, own_server, require_server
from handmill.media.links import redact

NAME = "handmill"
FLOWS: tuple[Flow[..., Any], ...] = (collect, train, annotate)
_GRACE_S = 15


def serve(port: int, api_url: str | None, on_ready: Callable[[str], None]) -> None:
    """Work until interrupted, for the server at `api_url` or else for one of its own on `port`.

    Runs start in the current folder, so their relative paths do too. `on_ready` gets the UI's address.
    """
    chosen: dict[Any, Any] = {
        settings.PREFECT_WORKER_QUERY_SECONDS: 1,
        settings.PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: False,
        settings.PREFECT_UI_API_URL: "/api",
        settings.PREFECT_UI_STATIC_DIRECTORY: str(settings.get_current_settings().home / "ui"),
    } | ({settings.PREFECT_API_URL: api_url} if api_url else {})
    server = _their_server(api_url) if api_url else own_server(port, has_ui=True)
    with settings.temporary_settings(chosen), server as address:
        deploy()
        _mark_dead_runs()
        on_ready(address)
        try:
            asyncio.run(_work())
        finally:
            _stop_runs()
            _mark_dead_runs()


@contextmanager
def _their_server(api_url: str) -> Iterator[str]:
    require_server(api_url)
    yield redact(settings.Settings(api={"url": api_url}).ui_url or api_url)


def deploy() -> None:
    """The same pool and deployments as prefect.yaml describes, without need of a checkout."""
    pool = WorkPoolCreate(
        name=NAME, type="process", base_job_template=ProcessWorker.get_default_base_job_template()
    )
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(pool)
        for flow in FLOWS:
            _deploy_flow(client, flow)


def _deploy_flow(client: SyncPrefectClient, flow: Flow[..., Any]) -> None:
    """Deploying again would wipe the schedules, parameters and limits that users have set."""
    with suppress(ObjectNotFound):
        if (known := client.read_deployment_by_name(f"{flow.name}/{NAME}")).work_pool_name:
            form = flow.parameters.model_dump_for_openapi()
            return client.update_deployment(known.id, DeploymentUpdate(parameter_openapi_schema=form))
    RunnerDeployment.from_flow(
        flow,
        name=NAME,
        work_pool_name=NAME,
        job_variables={"working_dir": "."},  # each worker's own
        entrypoint_type=EntrypointType.MODULE_PATH,
    ).apply()


async def _work() -> None:
    await ProcessWorker(work_pool_name=NAME).start()


def _stop_runs() -> None:
    """While the server can still hear how they ended."""
    children = psutil.Process().children(recursive=True)
    runs = [child for child in children if not _is_server(child)]
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for run in runs:
            with suppress(psutil.NoSuchProcess):
                stop(run)
        _, runs = psutil.wait_procs(runs, _GRACE_S)


def _mark_dead_runs() -> None:
    """A run of this machine whose process has gone would stay Running. Crashed, it can be retried."""
    unfinished = FlowRunFilter(state={"type": {"any_": ["PENDING", "RUNNING", "PAUSED", "CANCELLING"]}})
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(
            flow_run_filter=unfinished, work_pool_filter=WorkPoolFilter(name={"any_": [NAME]})
        ):
            host, _, pid = (run.infrastructure_pid or "").rpartition(":")
            if host in ("", socket.gethostname()) and pid.isdigit() and not _works_on(int(pid), str(run.id)):
                crashed: Any = Crashed(
                    message="Its worker was stopped. Retry it, and it goes on where it was."
                )
                client.set_flow_run_state(run.id, crashed, force=True)


def _works_on(pid: int, run_id: str) -> bool:
    """The number may have gone to another process since. Another user's is taken to be the run."""
    try:
        return psutil.Process(pid).environ().get("PREFECT__FLOW_RUN_ID", "").replace(
            "-", ""
        ) == run_id.replace("-", "")
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def _is_server(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return SERVER_MODULE in process.cmdline()
    return False
