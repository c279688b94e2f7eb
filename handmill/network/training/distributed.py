"""Several processes on one run, through torch.distributed.

Rank 0 alone writes and reports. It starts the other ranks with torchrun's launcher, unless torchrun itself
has started all of them. torchrun's own rendezvous listens on every interface, so here they meet in a file.
"""

import logging
import os
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import torch
from torch import distributed
from torch.distributed import FileStore, Store

from handmill.devices import torch_device
from handmill.network.checkpoint import Checkpoint
from handmill.network.settings import Training
from handmill.network.training.loop import own_device, take_steps, training_samples
from handmill.threads import CORES


def as_launched(settings: Training) -> Training:
    """Under torchrun, its number of processes counts."""
    return settings.model_copy(update={"processes": int(os.environ.get("WORLD_SIZE", settings.processes))})


def leading(datasets: Sequence[str], run: Path, settings: Training) -> AbstractContextManager[None]:
    """While this lasts, the other ranks follow, from the checkpoint in `run`."""
    if settings.processes == 1:
        return nullcontext()
    return _process_group(settings, None) if "RANK" in os.environ else _launched(datasets, run, settings)


def follow(datasets: Sequence[str], run: Path, settings: Training, store: Store | None = None) -> None:
    with _process_group(settings := as_launched(settings), store):
        checkpoint = Checkpoint.load(run, settings.model, settings.weights, warn=False)
        samples = training_samples(datasets, checkpoint.description.recipe.size_px)
        deque(take_steps(checkpoint, samples, settings), maxlen=0)


@contextmanager
def _process_group(settings: Training, store: Store | None) -> Iterator[None]:
    """With a `store` all ranks are on this machine: they share its cores, and listen on loopback only."""
    threads, rank = torch.get_num_threads(), int(os.environ.get("RANK", 0))
    if store:
        torch.set_num_threads(max(1, min(threads, CORES // settings.processes)))
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, loopback_interface())
    if on_gpu := settings.device != "cpu":
        torch.cuda.set_device(own_device(settings))
    backend = "nccl" if on_gpu and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=settings.processes)
    try:
        distributed.barrier()
        yield
    finally:
        if not (on_gpu and sys.exception()):  # NCCL would wait for the others to finish their step
            distributed.destroy_process_group()
        torch.set_num_threads(threads)


def loopback_interface() -> str:
    """Each operating system has its own name for it."""
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, addresses in interfaces for each in addresses if each.address == "127.0.0.1")


@contextmanager
def _launched(datasets: Sequence[str], run: Path, settings: Training) -> Iterator[None]:
    logging.getLogger("torch.distributed.elastic").setLevel(logging.ERROR)
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

    torch_device(settings.device, count := settings.processes - 1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as stack:
        store = FileStore(file := f"{folder}/store", -1)
        words = ("-Pm", __name__, str(os.getpid()), file, str(run), settings.model_dump_json(), *datasets)
        ranks = {n: dict.fromkeys(("RANK", "LOCAL_RANK"), str(n + 1)) for n in range(count)}
        launch = ("handmill", sys.executable, dict.fromkeys(ranks, words), ranks, DefaultLogsSpecs(folder))
        with ThreadPoolExecutor(1) as thread:  # on the main thread it would take over Ctrl-C for good
            followers = thread.submit(start_processes, *launch).result()
        stack.callback(followers.close, signal.SIGTERM)
        while store.add("started", 0) < count:  # the group would wait half an hour for a dead one
            if followers.wait(0.1, period=0.1):
                raise OSError("a training process failed to start")
        stack.enter_context(_process_group(settings, store))
        stack.callback(followers.close, signal.SIGTERM)  # before they can see the group break
        yield


def _end_with(process_id: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(process_id).wait()
    os._exit(0)


if __name__ == "__main__":
    leader, store_file, run_folder, chosen, *locations = sys.argv[1:]
    threading.Thread(target=_end_with, args=[int(leader)], daemon=True).start()
    (shared := FileStore(store_file, -1)).add("started", 1)
    follow(locations, Path(run_folder), Training.model_validate_json(chosen), shared)
