import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect
from prefect.settings import PREFECT_API_URL, temporary_settings

from benchmarks.harness import free_port
from handmill.flows.form import CollectForm
from handmill.launch.serve import deploy
from handmill.launch.server import SERVER_MODULE
from tests import loopback
from tests.flows.runs import HANDMILL, ffmpegs, running, samples, wait_for

BUSY = 503  # the server's SQLite database is locked, and asks for another try
PREFECT = [sys.executable, "-m", "prefect"]


class Service:
    def __init__(self, process, folder, port):
        self.process, self.folder, self.address = process, folder, f"http://127.0.0.1:{port}"
        self.api = httpx.Client(base_url=f"{self.address}/api", timeout=60)

    def deployment(self):
        return self.api.get("/deployments/name/collect/handmill").json()["id"]

    def trigger(self, **parameters):
        path = f"/deployments/{self.deployment()}/create_flow_run"

        def answer():
            return (
                response := self.api.post(path, json={"parameters": parameters})
            ).status_code != BUSY and response

        return wait_for(answer).raise_for_status().json()["id"]

    def wait(self, run, *states):
        def reached():
            state = self.api.get(f"/flow_runs/{run}").json()["state"]
            return state["type"] in (*states, "COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        return wait_for(reached)

    def set_state(self, run, state):
        self.api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": state}}).raise_for_status()

    def runs(self):
        children = running(psutil.Process(self.process.pid).children(recursive=True))
        return [each for each in children if SERVER_MODULE not in each.cmdline()]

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


def ended_log(service, run):
    """The run's messages in order, once its last has arrived."""

    def logs():
        found = sorted(service.list("logs", run), key=lambda log: log["timestamp"])
        is_whole = any("Finished in state" in log["message"] and not log["task_run_id"] for log in found)
        return is_whole and not service.runs() and [log["message"] for log in found]

    wait_for(logs)
    time.sleep(2.5)  # the worker sends its own lines every two seconds
    return logs()


def test_a_run_from_the_form_with_a_dead_link_shows_its_log_progress_and_graph(service, site, browser):
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(f"{service.address}/v2/deployments/deployment/{service.deployment()}/run")
    page.get_by_text("Frames to look at in each second").wait_for()
    assert not page.get_by_text("None", exact=True).count()
    page.locator("textarea").nth(0).fill(f"{site.url('a.mp4')}\n{site.url('gone.mp4')}")
    page.locator("textarea").nth(1).fill("from-form\n")
    for label, texts in (("Fps", ["7", ""]), ("Detector", ["x", ""]), ("Max per video", ["5"])):
        for text in texts:
            page.get_by_label(f"{label} (Optional)", exact=True).fill(text)

    def submitted():
        with page.expect_response("**/create_flow_run") as response:
            page.get_by_role("button", name="Submit").click()
        return response.value.status != BUSY and response.value.json()

    run, parameters = itemgetter("id", "parameters")(wait_for(submitted))
    assert CollectForm(**parameters["settings"]).settings().given == {"max_per_video": 5}

    state = service.wait(run)
    assert state["type"] == "FAILED" and "1 done, 1 failed" in state["message"]
    kept, log = len(samples(service.folder / "from-form")), ended_log(service, run)
    assert kept and f"{kept} kept" in log[-1] and any(f"Kept {kept} of" in line for line in log)
    [failure] = (line for line in log if "gone.mp4" in line)
    assert "404" in failure and not [line for line in log if "\n" in line]

    nodes = dict(service.api.get(f"/flow_runs/{run}/graph-v2").json()["nodes"])
    arrows = {
        (nodes[each["id"]]["label"], node["label"]) for node in nodes.values() for each in node["parents"]
    }
    steps = [f"Download {site.url('a.mp4')}", "Choose frames of a", "Detect hands in a"]
    steps += [f"{verb} batch 0" for verb in ("Fit", "Filter", "Write")]
    assert arrows == set(itertools.pairwise(steps)) and len(nodes) == len(steps) + 1

    artifacts = {artifact["key"]: artifact for artifact in service.list("artifacts", run)}
    assert artifacts["progress"]["data"] == 100
    assert json.loads(artifacts["drops"]["data"])[-1] == {"hands": "kept", "count": kept}
    page.goto(f"{service.address}/v2/artifacts/artifact/{artifacts['sources']['id']}")
    for text in ("the link is dead", site.url("gone.mp4")):
        expect(page.get_by_role("cell", name=text, exact=True)).to_be_in_viewport(ratio=1, timeout=30_000)
    page.goto(f"{service.address}/v2/artifacts/artifact/{artifacts['contact-sheet']['id']}")
    page.wait_for_function("document.querySelector('img[alt=contact-sheet]')?.naturalWidth > 1000")


def test_an_unusable_call_is_one_line_in_the_forms_words(service, clips):
    settings = {"rerun": {"reset": "all"}, "stages": "no:body"}
    run = service.trigger(sources=str(clips / "a.mp4"), out="unusable", settings=settings)
    assert service.wait(run)["type"] == "FAILED"
    log = ended_log(service, run)
    assert "no:body" in log[-1] and "`reset`" in log[-1] and not [line for line in log if "\n" in line]


@pytest.mark.parametrize(("status", "names"), [(418, "a"), (429, "abc")], ids=["bot check", "rate limit"])
def test_a_refusal_pauses_the_run_and_resuming_takes_every_link(service, site, monkeypatch, status, names):
    monkeypatch.setitem(loopback._Handler.responses, 418, ("Sign in to confirm you are not a bot", ""))
    for name in names:
        site.fail(f"{name}.mp4", status)
    run = service.trigger(
        sources="\n".join(site.url(f"{name}.mp4") for name in names), out=f"paused-{status}"
    )
    assert service.wait(run, "PAUSED")["type"] == "PAUSED"
    site.heal()
    service.api.post(f"/flow_runs/{run}/resume").raise_for_status()
    assert f"Sources: {len(names)} done." in service.wait(run)["message"]


def test_progress_moves_within_one_video_and_cancelling_leaves_no_process_or_traceback(service, clips):
    run = service.trigger(sources=str(clips / "long.mp4"), out="cancelled", settings={"fps": 15})
    wait_for(lambda: any(0 < artifact["data"] < 100 for artifact in service.list("artifacts", run)))
    children = service.runs()
    service.set_state(run, "CANCELLING")
    assert service.wait(run)["type"] == "CANCELLED"
    wait_for(lambda: not running(children), timeout_s=40)
    assert not [line for line in ended_log(service, run) if "\n" in line]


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


def test_ctrl_c_stops_server_worker_and_runs_which_are_then_crashed_and_can_be_retried(clips, tmp_path):
    shutil.copy(clips / "long.mp4", video := tmp_path / "video.mp4")
    with serving(tmp_path) as service:
        run = service.trigger(sources=str(video), out="stopped", settings={"fps": 15})
        wait_for(lambda: ffmpegs(service.process.pid))
        children = psutil.Process(service.process.pid).children(recursive=True)
        service.process.send_signal(signal.SIGINT)
        assert service.process.wait(60) == 0
    assert not running(children) and not list(tmp_path.glob("stopped/ledger/*"))
    shutil.copy(clips / "a.mp4", video)
    with serving(tmp_path) as service:
        assert service.wait(run, "RUNNING")["type"] == "CRASHED"
        service.set_state(run, "SCHEDULED")
        assert service.wait(run)["type"] == "COMPLETED" and len(samples(tmp_path / "stopped"))
