"""A training run, from its folder's lock to its last checkpoint."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from handmill.errors import UsageError
from handmill.network.checkpoint import Description
from handmill.network.settings import Training
from handmill.network.threads import one_torch_thread
from handmill.network.training.distributed import as_launched, leading
from handmill.network.training.loop import own_device, take_steps, training_samples
from handmill.network.training.monitor import Monitor
from handmill.network.training.start import begin


def train(
    datasets: Sequence[str],
    run: Path,
    settings: Training,
    on_step: Callable[[Description], None] = lambda _: None,
) -> Description:
    """Train on the datasets' train splits, or go on where the run in that folder stopped."""
    settings = as_launched(settings)
    processes, recipe = settings.processes, settings.recipe
    if recipe.batch_size % processes or recipe.batch_size < 2 * processes:
        raise UsageError(
            f"{processes} processes cannot share a batch of {recipe.batch_size} evenly, 2 or more each"
        )
    own_device(settings)
    samples = training_samples(datasets, recipe.size_px)
    with _only_run_in(run):
        checkpoint = begin(run, samples, settings)
        state, save_at = checkpoint.description, time.monotonic() + settings.checkpoint_s
        monitor = Monitor(run, checkpoint, samples)
        if state.is_finished:
            monitor.show()
        with (
            one_torch_thread() if recipe.head == "trunk" else nullcontext(),
            nullcontext() if state.is_finished else monitor.writer,
            leading(datasets, run, settings.model_copy(update={"model": checkpoint.network.model.path})),
            closing(take_steps(checkpoint, samples, settings)) as steps,
        ):
            for losses in steps:
                monitor.note(losses)
                if state.is_finished or time.monotonic() >= save_at:
                    checkpoint.save(run)
                    save_at = time.monotonic() + settings.checkpoint_s
                on_step(state)
    return state


@contextmanager
def _only_run_in(run: Path) -> Iterator[None]:
    try:
        run.mkdir(parents=True, exist_ok=True)
        lock = FileLock(run / ".lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(f"another run is training in {run}") from None
    except OSError as error:
        raise UsageError(f"cannot write a run to {run}: {error.strerror}") from None
    with lock:
        yield
