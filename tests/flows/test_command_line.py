import json
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import free_port
from handmill.launch.server import SERVER_MODULE, own_server
from tests.flows.runs import HANDMILL, cli, samples, wait_for


def test_demo_says_that_it_is_synthetic_and_status_agrees(tmp_path):
    demo = cli("demo", "--out", tmp_path)
    assert demo.returncode == 0 and "synthetic" in demo.stdout and demo.stderr == ""
    status = json.loads(cli("status", tmp_path, "--json").stdout)
    assert status["kept"] == len(samples(tmp_path)) > 0 and status["sources"][0]["state"] == "done"
    assert "hands kept" in cli("status", tmp_path).stdout


def test_a_run_without_a_server_keeps_its_records_and_no_credentials(site, tmp_path):
    links = [site.url(name).replace("//", "//user:hunter2@") for name in ("a.mp4", "gone.mp4")]
    (tmp_path / "links.txt").write_text("\n".join([*links, "what is this"]))
    (tmp_path / "cookies.txt").write_text(
        "# Netscape HTTP Cookie File\n127.0.0.1\tFALSE\t/\tFALSE\t0\tid\thunter2\n"
    )
    (tmp_path / "run.toml").write_text('cookies = "cookies.txt"\nfps = 1\nmax-per-video = 2\n')
    environment = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}
    options = ["--out", tmp_path / "out", "--config", tmp_path / "run.toml", "--fps", 5]
    run = cli("collect", tmp_path / "links.txt", *options, env=environment)
    assert run.returncode == 1 and "line 3" in run.stderr and "404" in run.stdout
    assert len(samples(tmp_path / "out")) == 2 and "hunter2" in site.headers["a.mp4"]["Cookie"]

    database = sqlite3.connect(tmp_path / "prefect" / "prefect.db")
    assert database.execute("select state_type from flow_run").fetchall() == [("FAILED",)]
    tasks = dict(database.execute("select name, state_type from task_run"))
    assert tasks["Write batch 0"] == tasks["Detect hands in a"] == "COMPLETED"
    assert database.execute("select count(*) from log where message like 'Kept 2 of%'").fetchone() == (1,)
    written = [path.read_bytes() for name in ("out", "prefect") for path in (tmp_path / name).rglob("*.*")]
    assert not any(b"hunter2" in content for content in [*written, (run.stdout + run.stderr).encode()])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["collect", "missing.txt", "--out", "out"], "missing.txt"),
        (["collect", "dQw4w9WgXcQ"], "--out"),
        (["demo", "--out", "out", "--fps", "0"], "handmill: --fps: Input should be greater than"),
        (["demo", "--out", "out", "--fsp", "3"], "--fps"),
        (["demo", "--out", "out", "--detector", "nobody"], "no detector"),
        (["demo", "--out", "out", "--detector", "openpose-json", "--device", "cuda:99"], "no GPU"),
        (["status", "out"], "not a handmill dataset"),
        (["fit", "missing.npz", "--out", "out"], "missing.npz"),
    ],
)
def test_an_unusable_call_exits_with_2_and_writes_nothing(tmp_path, arguments, message):
    run = cli(*arguments, cwd=tmp_path)
    assert run.returncode == 2 and message in run.stderr and "Traceback" not in run.stderr
    assert not list(tmp_path.iterdir())


def test_a_server_that_is_down_is_named(tmp_path):
    url = f"http://127.0.0.1:{free_port()}/api"
    run = cli("demo", "--out", tmp_path, env=os.environ | {"PREFECT_API_URL": url})
    assert run.returncode == 2 and url in run.stderr


def test_a_server_that_wants_a_login_is_named(tmp_path):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("PREFECT_SERVER_API_AUTH_STRING", "me:hunter2")
        url = f"{stack.enter_context(own_server(0, has_ui=False))}/api"
        patch.undo()
        run = cli("demo", "--out", tmp_path, env=os.environ | {"PREFECT_API_URL": url})
    assert run.returncode == 2 and "401" in run.stderr and "Traceback" not in run.stderr


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_own_server_is_reached_without_the_proxy(clips, tmp_path, scheme):
    proxies = dict.fromkeys(("http_proxy", "https_proxy"), f"{scheme}://127.0.0.1:{free_port()}")
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    run = cli("collect", clips / "a.mp4", "--out", tmp_path, env=environment | proxies)
    assert (run.returncode, run.stderr) == (0, "")


def test_a_first_start_that_is_killed_leaves_no_half_made_database(tmp_path):
    command = [sys.executable, "-m", SERVER_MODULE, "0", "api"]
    with subprocess.Popen(
        command, env=os.environ | {"PREFECT_HOME": str(tmp_path)}, stdin=subprocess.PIPE
    ) as server:
        wait_for(lambda: list(tmp_path.glob("*/migrated.db")))
        server.kill()
    assert not (tmp_path / "prefect.db").exists()


def test_fit_writes_a_row_for_each_row(clip, tmp_path):
    keypoints = clip.joints_2d[:3].copy()
    keypoints[1] = np.nan
    np.savez(tmp_path / "in.npz", keypoints=keypoints, is_left=clip.is_left[:3], K=clip.K)
    assert "2 of 3" in cli("fit", tmp_path / "in.npz", "--out", tmp_path / "out.npz").stdout
    assert np.load(tmp_path / "out.npz")["valid"].tolist() == [True, False, True]


def test_a_reader_that_leaves_early_gets_no_complaint():
    reading, writing = os.pipe()
    os.close(reading)
    dataset = Path(__file__).parents[1] / "fixtures/v1/dataset"
    assert (
        subprocess.run([*HANDMILL, "status", dataset], stdout=writing, stderr=subprocess.PIPE).stderr == b""
    )
    os.close(writing)


@pytest.mark.parametrize("module", ["cyclopts", "numpy", "prefect"])
def test_a_ctrl_c_while_a_library_loads_leaves_no_traceback(clips, tmp_path, module):
    script = f"""if True:
        import signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def audit(event, details):
            if event == "import" and details[0] == "{module}":
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(audit)
        from handmill.__main__ import main
        main()"""
    command = [sys.executable, "-c", script, "collect", clips / "a.mp4", "--out", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "")


def test_import_and_help_load_nothing_heavy():
    script = "import sys, handmill.cli; handmill.cli.app.help_print(['collect']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "prefect", "torch", "numba", "cv2", "pyarrow"} & set(loaded)
