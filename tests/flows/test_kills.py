import itertools
import multiprocessing
import random
import signal
import subprocess
import time

import psutil
import pyarrow.parquet as pq
import pytest

import handmill
from handmill.collection import extract
from handmill.errors import SourceError
from tests.flows.runs import HANDMILL, collect_in_small_steps, ffmpegs, running, samples, wait_for


def test_a_kill_at_any_moment_and_a_rerun_give_the_rows_of_an_undisturbed_run(site, prefect_url, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["handmill.flows.collect", "handmill.detection.builtin.detector", "yt_dlp", "numba"]
    )
    links = [site.url(name) for name in ("a.mp4", "left.mp4", "c.mp4")]

    def start(out):
        run = context.Process(
            target=collect_in_small_steps, args=(links, out, prefect_url, started := context.Event())
        )
        run.start()
        assert started.wait(120)
        return run

    def finish(out):
        (run := start(out)).join(120)
        assert run.exitcode == 0
        return samples(out)

    expected = finish(tmp_path / "undisturbed")
    assert len(list((tmp_path / "undisturbed" / "samples").iterdir())) > 1
    # One moment in each twentieth of a run. A run that ends before its moment says how long a run is.
    shares = [(step + random.Random(step).random()) / 20 for step in range(20)]
    duration_s, attempts = 60.0, itertools.count()
    while shares:
        run, began = start(out := tmp_path / str(next(attempts))), time.monotonic()
        run.join(shares[-1] * duration_s)
        children = psutil.Process(run.pid).children(recursive=True) if run.is_alive() else []
        run.kill()
        run.join()
        if run.exitcode != -signal.SIGKILL:
            assert run.exitcode == 0 and samples(out).equals(expected)
            duration_s = 0.95 * (time.monotonic() - began)
            continue
        shares.pop()
        wait_for(lambda children=children: not running(children))
        assert all(len(pq.read_table(shard)) or shard.stem == "empty" for shard in out.glob("samples/*"))
        assert finish(out).equals(expected)


def test_finished_parts_of_a_long_video_are_not_detected_again(clips, prefect_url, tmp_path, monkeypatch):
    detected, detect_part = [], extract._detect_part

    def failing_once(job, media, part, *rest):
        detected.append(part.number)
        if detected.count(1) == 1 == part.number:
            wait_for(lambda: list(tmp_path.glob("parts/*/*-0000.npz")))
            raise SourceError("the disk hiccuped")
        detect_part(job, media, part, *rest)

    monkeypatch.setattr(extract, "_detect_part", failing_once)
    assert not handmill.collect(clips / "long.mp4", tmp_path, fps=0.5).ok
    assert handmill.collect(clips / "long.mp4", tmp_path, fps=0.5).frames == 60
    assert sorted(detected) == [0, 1, 1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_no_process_and_no_claim_in_the_way(clips, prefect_url, tmp_path, stop):
    with subprocess.Popen(
        [*HANDMILL, "collect", clips / "long.mp4", "--fps", "15", "--out", tmp_path],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        wait_for(lambda: ffmpegs(command.pid))
        children = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(stop)
        errors = command.communicate(timeout=60)[1]
    assert command.returncode in (-stop, 128 + stop) and b"Traceback" not in errors
    wait_for(lambda: not running(children), timeout_s=10)
    assert not list(tmp_path.glob("ledger/*"))
    assert handmill.collect(clips / "a.mp4", tmp_path).ok
