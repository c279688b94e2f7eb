"""Several processes on one run, through torch.distributed.

The first process leads: it alone writes and reports. It starts the others as `python -m` of this module,
unless torchrun has started all of them. Each starts from the checkpoint that the leader has just saved.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import distributed

from handmill.devices import torch_device
from handmill.network.checkpoint import Checkpoint
from handmill.network.settings import Training
from handmill.network.training.loop import Place, take_steps, training_samples
from handmill.threads import CORES


def place_of(settings: Training, rank: int = 0) -> Place:
    """Under torchrun its variables decide."""
    device = torch_device(settings.device, int(os.environ.get("LOCAL_RANK", rank)))
    processes = int(os.environ.get("WORLD_SIZE", settings.processes))
    return Place(device, int(os.environ.get("RANK", rank)), processes, settings.workers)


@contextmanager
def leading(run: Path, settings: Training) -> Iterator[None]:
    """While this lasts, the other processes follow."""
    place = place_of(settings)
    with ExitStack() as stack:
        if place.processes > 1:
            meeting = None if "RANK" in os.environ else stack.enter_context(_followers(run, settings))
            stack.enter_context(_joined(place, meeting))
        yield


def follow(run: Path, settings: Training, rank: int = 0, meeting: str | None = None) -> None:
    place = place_of(settings, rank)
    with _joined(place, meeting):
        checkpoint = Checkpoint.load(run)
        state = checkpoint.description
        samples = training_samples(state.datasets, state.recipe.size_px)
        deque(take_steps(checkpoint, samples, place), maxlen=0)


@contextmanager
def _joined(place: Place, meeting: str | None) -> Iterator[None]:
    """`meeting` is a file's URI, for processes on one machine, which then listen on loopback only."""
    threads = torch.get_num_threads()
    if meeting:
        torch.set_num_threads(max(1, min(threads, CORES // place.processes)))
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
    if on_gpu := place.device.type == "cuda":
        torch.cuda.set_device(place.device)
    distributed.init_process_group(
        "nccl" if on_gpu else "gloo", meeting, rank=place.rank, world_size=place.processes
    )
    try:
        distributed.barrier()
        yield
    finally:
        if not (on_gpu and sys.exception()):  # NCCL would wait for the others to finish their step
            distributed.destroy_process_group()
        torch.set_num_threads(threads)


@contextmanager
def _followers(run: Path, settings: Training) -> Iterator[str]:
    """Yields the meeting place once all have started, so that the leader never waits for a dead one."""
    torch_device(settings.device, settings.processes - 1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        meeting = (Path(folder) / "meeting").as_uri()
        command = [sys.executable, "-P", "-m", __name__, str(run), settings.model_dump_json(), meeting]
        followers = [
            stack.enter_context(
                subprocess.Popen([*command, str(rank)], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            for rank in range(1, settings.processes)
        ]
        for follower in followers:  # a loader's forked workers would hold its input open
            stack.callback(follower.kill)
        if not all(follower.stdout and follower.stdout.readline() for follower in followers):
            raise OSError("a training process failed to start")
        yield meeting


def _end_with_leader() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the leader closes the pipe, or dies
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_leader, daemon=True).start()
    print("started", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # NCCL logs there, and nobody reads on
    folder, chosen, meeting_uri, own_rank = sys.argv[1:]
    follow(Path(folder), Training.model_validate_json(chosen), int(own_rank), meeting_uri)
