import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context

import boto3
import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer

import handmill
from handmill.collection.summary import Summary
from handmill.sharing.export import export
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from tests.collecting import collect
from tests.flows.runs import ffmpegs, samples, wait_for
from tests.motion.scenes import exported

pytestmark = pytest.mark.usefixtures("prefect_url")


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        boto3.client("s3").create_bucket(Bucket="hands")
        yield "s3://hands"
    server.stop()


@pytest.fixture(scope="module")
def cluster(s3):
    """The scheduler's address, and its two workers' processes."""
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        )
        options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
        command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address, *options]
        workers = [stack.enter_context(subprocess.Popen(command)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
        with Client(scheduler, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield scheduler.scheduler_address, workers


def test_workers_writing_to_s3_give_the_sequences_of_one_process(cluster, s3, clips, tmp_path):
    collect([clips / "a.mp4"], tmp_path / "here", motion=True)
    summary = handmill.collect(clips / "a.mp4", f"{s3}/motion", motion=True, scheduler=cluster[0])
    export(f"{s3}/motion", "npz", f"{s3}/npz")
    [file] = (folder := Folder.at(f"{s3}/npz")).entries("sequences")
    arrays = dict(np.load(io.BytesIO(folder.read(f"sequences/{file.base_name}"))))
    np.testing.assert_equal([arrays], exported(tmp_path / "here"))
    assert summary.sequences == 1


def test_two_workers_writing_to_s3_give_the_rows_of_one_process_even_if_one_dies(cluster, s3, site, tmp_path):
    address, workers = cluster
    links = [site.url(name) for name in ("long.mp4", "a.mp4", "gone.mp4", "left.mp4", "c.mp4")]
    handmill.collect(links, tmp_path, fps=1)

    def rows_in(out):
        folder = Dataset.open(out).folder
        return samples(folder.root, folder.filesystem)

    summary = handmill.collect(links, f"{s3}/whole", fps=1, scheduler=address)
    assert [source.state for source in summary.sources] == ["done", "done", "failed", "done", "done"]
    assert rows_in(f"{s3}/whole").equals(samples(tmp_path))
    assert Summary.of(Dataset.open(f"{s3}/whole")).kept == summary.kept > 0

    with ThreadPoolExecutor() as pool:
        run = pool.submit(copy_context().run, handmill.collect, links, f"{s3}/died", fps=1, scheduler=address)
        [busy, *_] = wait_for(lambda: [worker for worker in workers if ffmpegs(worker.pid)])
        os.kill(busy.pid, signal.SIGKILL)
        assert run.result(timeout=180).kept == summary.kept
    assert rows_in(f"{s3}/died").equals(samples(tmp_path))


def test_a_lost_scheduler_is_no_fault_of_the_sources(clips, tmp_path):
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}), cluster, ThreadPoolExecutor() as pool:
        settings = {"fps": 15, "scheduler": cluster.scheduler_address}
        run = pool.submit(copy_context().run, handmill.collect, clips / "long.mp4", tmp_path, **settings)
        wait_for(lambda: ffmpegs(os.getpid()))
        cluster.sync(cluster.scheduler.close)
        with pytest.raises(OSError):
            run.result(timeout=120)
    assert not list(Dataset.open(tmp_path).ledger)


def test_two_writers_exclude_each_other_on_s3(s3):
    with Dataset.create_or_edit(f"{s3}/shared"), pytest.raises(handmill.UsageError, match="another run"):
        Dataset.edit(f"{s3}/shared").__enter__()


def test_a_missing_bucket_is_a_usage_error(s3, clips):
    with pytest.raises(handmill.UsageError, match="cannot write a dataset"):
        handmill.collect(clips / "a.mp4", "s3://absent/x")
