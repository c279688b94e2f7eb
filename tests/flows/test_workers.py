from contextlib import nullcontext

from distributed import Client, Event, LocalCluster

from handmill.settings import Running
from handmill.tasks import workers
from tests.flows.runs import wait_for


def test_a_run_on_a_gpu_has_enough_sources_in_hand_to_fill_its_batches(monkeypatch):
    widths = {}
    for cores, device in [(2, "cpu"), (2, "cuda"), (64, "cuda:1")]:
        monkeypatch.setattr(workers, "CORES", cores)
        with workers.workers_for(Running(device=device)) as threads:
            widths[cores, device] = threads.width()
    assert widths == {(2, "cpu"): 4, (2, "cuda"): 10, (64, "cuda:1"): 18}


def test_the_threads_of_a_dask_worker_share_its_gpu(monkeypatch):
    monkeypatch.setattr(workers, "hydrated_context", nullcontext)  # which would start a Prefect server
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=3, resources={"GPU": 1}, **local) as cluster,
        Client(cluster) as client,
    ):
        gate, gpu = Event("gate"), workers.Cluster(client, "cuda")
        futures = [gpu.submit(gate.wait, 60) for _ in range(3)]
        wait_for(lambda: cluster.workers[0].state.executing_count == 3)
        gate.set()
        assert all(future.result(60) for future in futures)
