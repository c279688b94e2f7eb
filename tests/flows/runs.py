"""Starting runs, and reading what they left."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pyarrow.dataset

HANDMILL = [sys.executable, "-m", "handmill"]


def cli(*arguments, **options):
    return subprocess.run([*HANDMILL, *map(str, arguments)], capture_output=True, text=True, **options)


def samples(out, filesystem=None):
    return pyarrow.dataset.dataset(f"{out}/samples", filesystem=filesystem).to_table().sort_by("sample_id")


def snapshot(out):
    """When each shard, hands file and ledger entry was written."""
    files = (path for name in ("samples", "hands", "ledger") for path in (out / name).iterdir())
    return {path: path.stat().st_mtime_ns for path in files}


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def ffmpegs(pid):
    """The decoders below a process."""
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "ffmpeg" in child.name() and "rawvideo" in child.cmdline():
                found.append(child)
    return found


def collect_in_small_steps(links, out, api_url, started):
    """A run with parts of a second and batches of a few hands, so that a short one takes every step often."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    import handmill
    from handmill.collection import batches, extract

    extract.PART_S, batches.BATCH_HANDS = 1, 8
    with temporary_settings({PREFECT_API_URL: api_url}):
        started.set()
        sys.exit(not handmill.collect(links, out).ok)
