import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from benchmarks.harness import free_port
from handmill.flows.serve import deploy
from handmill.flows.server import SERVER_MODULE
from tests import loopback
from tests.flows.runs import HANDMILL, ffmpegs, running, samples, wait_for

PREFECT = [sys.executable, "-m", "prefect"]


class Service:
    def __init__(self, process, folder, port):
        self.process, self.folder, self.address = process, folder, f"http://127.0.0.1:{port}"
        self.api = httpx.Client(base_url=f"{self.address}/api", timeout=60)

    def deployment(self):
        return self.api.get("/deployments/name/collect/handmill").json()["id"]

    def trigger(self, **parameters):
        path = f"/deployments/{self.deployment()}/create_flow_run"
        return self.api.post(path, json={"parameters": parameters}).raise_for_status().json()["id"]

    def wait(self, run, *states):
        def reached():
            state = self.api.get(f"/flow_runs/{run}").json()["state"]
            return state["type"] in (*states, "COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        return wait_for(reached)

    def set_state(self, run, state):
        self.api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": state}}).raise_for_status()

    def list(self, kind, run):
        return self.api.post(f"/{kind}/filter", json={kind: {"flow_run_id": {"any_": [run]}}}).json()


@contextmanager
def serving(folder):
    port = free_port()
    with subprocess.Popen(
        [*HANDMILL, "serve", "--port", str(port)],
        cwd=folder,
        env=os.environ | {"PREFECT_HOME": str(folder / "prefect")},
        stdout=(folder / "log").open("w"),
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_for(lambda: "is ready" in (folder / "log").read_text() or process.poll() is not None)
            assert process.poll() is None, (folder / "log").read_text()
            yield Service(process, folder, port)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service")) as service:
        yield service


def test_the_server_listens_on_loopback_only(service):
    [server] = psutil.Process(service.process.pid).children()
    listening = [each for each in server.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


def test_a_run_from_the_form_shows_its_logs_and_artifacts(service, site, browser):
    page = browser.new_page()
    page.goto(f"{service.address}/v2/deployments/deployment/{service.deployment()}/run")
    page.get_by_text("Frames to look at in each second").wait_for()
    page.locator("textarea").nth(0).fill(f"{site.url('a.mp4')}\n{site.url('gone.mp4')}")
    page.locator("textarea").nth(1).fill("from-form")
    with page.expect_response("**/create_flow_run") as response:
        page.get_by_role("button", name="Submit").click()
    run = response.value.json()["id"]

    state = service.wait(run)
    assert state["type"] == "FAILED" and "1 done, 1 failed" in state["message"]
    kept = len(samples(service.folder / "from-form"))
    logs = wait_for(lambda: [log for log in service.list("logs", run) if f"Kept {kept} of" in log["message"]])
    assert kept and logs[0]["task_run_id"]
    wait_for(lambda: {"detect a", "fit batch 0"} <= {task["name"] for task in service.list("task_runs", run)})
    artifacts = {artifact["key"]: artifact["data"] for artifact in service.list("artifacts", run)}
    assert artifacts["progress"] == 100 and "data:image/jpeg" in artifacts["contact-sheet"]
    assert ["404" in row["cause"] for row in json.loads(artifacts["sources"])] == [True, False]
    assert json.loads(artifacts["drops"])[-1] == {"hands": "kept", "count": kept}

    page.goto(f"{service.address}/v2/runs/flow-run/{run}")
    page.get_by_text("frames/s").first.wait_for()
    [sheet] = (each["id"] for each in service.list("artifacts", run) if each["key"] == "contact-sheet")
    page.goto(f"{service.address}/v2/artifacts/artifact/{sheet}")
    page.wait_for_function("document.querySelector('img[alt=contact-sheet]')?.naturalWidth > 1000")


def test_a_bot_check_pauses_the_run_until_it_is_resumed(service, site, monkeypatch):
    monkeypatch.setitem(loopback._Handler.responses, 418, ("Sign in to confirm you are not a bot", ""))
    site.fail("a.mp4", 418)
    run = service.trigger(sources=site.url("a.mp4"), out="paused")
    assert service.wait(run, "PAUSED")["type"] == "PAUSED"
    site.heal()
    service.api.post(f"/flow_runs/{run}/resume").raise_for_status()
    assert service.wait(run)["type"] == "COMPLETED" and len(samples(service.folder / "paused"))


def test_cancelling_leaves_no_process(service, clips):
    run = service.trigger(sources=str(clips / "long.mp4"), out="cancelled", settings={"fps": 15})
    wait_for(lambda: ffmpegs(service.process.pid))
    children = [
        each
        for each in psutil.Process(service.process.pid).children(True)
        if SERVER_MODULE not in each.cmdline()
    ]
    service.set_state(run, "CANCELLING")
    assert service.wait(run)["type"] == "CANCELLED"
    wait_for(lambda: not running(children), timeout_s=40)


def test_deploying_again_keeps_what_users_have_set(service):
    path = f"/deployments/{service.deployment()}"
    service.api.patch(path, json={"parameters": {"out": "nightly"}, "tags": ["mine"]}).raise_for_status()
    yearly = [{"schedule": {"cron": "0 0 29 2 *"}}]
    service.api.post(f"{path}/schedules", json=yearly).raise_for_status()
    before = service.api.get(path).json()
    with temporary_settings({PREFECT_API_URL: f"{service.address}/api"}):
        deploy()
    after = service.api.get(path).json()
    for name in ("parameters", "tags", "schedules", "job_variables", "parameter_openapi_schema"):
        assert before[name] and after[name] == before[name]


def test_prefect_yaml_deploys_the_same_flows_and_runs_them_in_its_folder(service, clips, tmp_path):
    def entrypoints():
        return {each["entrypoint"]: each["name"] for each in service.api.post("/deployments/filter").json()}

    served = entrypoints()
    for deployment in service.api.post("/deployments/filter").json():
        service.api.delete(f"/deployments/{deployment['id']}")
    shutil.copy(Path(__file__).parents[2] / "prefect.yaml", tmp_path)
    environment = os.environ | {"PREFECT_API_URL": f"{service.address}/api"}
    subprocess.run([*PREFECT, "--no-prompt", "deploy", "--all"], cwd=tmp_path, env=environment, check=True)
    assert entrypoints() == served
    run = service.trigger(sources=str(clips / "a.mp4"), out="deployed")
    assert service.wait(run)["type"] == "COMPLETED" and len(samples(tmp_path / "deployed"))


def test_ctrl_c_stops_server_worker_and_runs(clips, tmp_path):
    with serving(tmp_path) as service:
        service.trigger(sources=str(clips / "long.mp4"), out="stopped", settings={"fps": 15})
        wait_for(lambda: ffmpegs(service.process.pid))
        children = psutil.Process(service.process.pid).children(recursive=True)
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(60) == 0
    assert not running(children) and not list(tmp_path.glob("stopped/ledger/*"))
