"""Every command through each of its interfaces, on a short input and on a long one.

    python benchmarks/commands.py [--only samples motion depth] [--json]

Flows also run from Python (a process's second call) and as a deployment (from trigger to final state).
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import harness
import httpx
import numpy as np
import platformdirs
import pyarrow.dataset
from annotation_scene import INTRINSICS, render_sequence
from pipeline_footage import build_footage

import handmill
from handmill.annotation.project import Project
from handmill.collection.summary import Summary
from handmill.storage.dataset import Dataset
from handmill.storage.schema import to_numpy

CLIPS, STAND_IN = harness.data() / "videos", harness.data() / "mano_layout/stand_in_right.pkl"
SHORT, CACHE = [CLIPS / "asl/please.mkv"], platformdirs.user_cache_path("handmill")
Input = TypeVar("Input")


def command_s(line: str, *inputs: Path, cwd: Path) -> float:
    return harness.measured(*harness.HANDMILL, *line.split(), *inputs, cwd=cwd)["wall_s"]


@contextmanager
def serving(*words: str | Path, folder: Path, ready: str) -> Iterator[httpx.Client]:
    """A command that serves, once it has printed `ready`."""
    port = harness.free_port()
    with (
        (log := folder / "log").open("w") as output,
        subprocess.Popen(
            [*harness.HANDMILL, *words, "--port", str(port)], stdout=output, stderr=output
        ) as server,
    ):
        try:
            while ready not in log.read_text() and server.poll() is None:
                time.sleep(0.1)
            time.sleep(2)  # for a worker's first poll
            yield httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=60)
        finally:
            server.terminate()


def deployment_s(api: httpx.Client, flow: str, **parameters: object) -> float:
    deployment, started = api.get(f"/deployments/name/{flow}/handmill").json()["id"], time.perf_counter()
    run = api.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": parameters}).json()["id"]
    while (state := api.get(f"/flow_runs/{run}").json()["state_type"]) in ("SCHEDULED", "PENDING", "RUNNING"):
        time.sleep(0.25)
    assert state == "COMPLETED", state
    return time.perf_counter() - started


def timed_s(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def time_collect(videos: list[Path], work: Path, api: httpx.Client, motion: bool) -> dict[str, float]:
    sources, out = "\n".join(map(str, videos)), f"{work}/deployed"
    return {
        "collect": command_s("collect --out hands" + " --motion" * motion, *videos, cwd=work),
        "from Python": timed_s(lambda: handmill.collect(videos, work / "from-python", motion=motion)),
        "as a deployment": deployment_s(
            api, "collect", sources=sources, out=out, settings={"motion": motion}
        ),
    }


def time_exports(formats: str, work: Path) -> dict[str, float]:
    return {
        f"export {name}": command_s(f"export hands --format {name} --out {name}", cwd=work)
        for name in formats.split()
    }


def time_samples(videos: list[Path], work: Path) -> dict[str, float]:
    with serving("serve", folder=work, ready="is ready") as api:
        seconds = time_collect(videos, work, api, motion=False)
        seconds["train 50 steps as a deployment"] = deployment_s(
            api, "train", datasets=f"{work}/hands", out=f"{work}/deployed-run", settings={"max_steps": 50}
        )
    summary = Summary.of(Dataset.open(work / "hands"))
    hands = pyarrow.dataset.dataset(work / "hands" / "hands").to_table(["keypoints", "is_left", "K"])
    np.savez(work / "in.npz", **{name: to_numpy(hands, name) for name in hands.column_names})
    seconds |= time_exports("webdataset hamer coco obj youtube3dhands video labels", work)
    lines = {
        "train 50 steps": ("train hands --out run --max-steps 50", ()),
        "evaluate": ("evaluate run hands", ()),
        "predict": ("predict --out found run", videos),
        "fit": ("fit in.npz --out out.npz", ()),
        "status": ("status hands", ()),
        "verify": ("verify hands", ()),
        "convert": ("convert hands --out converted --model", [STAND_IN]),
        "restore": ("restore labels --out restored --videos", videos),
        "remove": (f"remove hands {summary.sources[0].id}", ()),
    }
    seconds |= {name: command_s(line, *inputs, cwd=work) for name, (line, inputs) in lines.items()}
    return seconds | {"hands found": summary.found, "hands kept": summary.kept}


def time_motion(videos: list[Path], work: Path) -> dict[str, float]:
    with serving("serve", folder=work, ready="is ready") as api:
        seconds = time_collect(videos, work, api, motion=True)
    seconds |= time_exports("npz pose gltf lerobot", work)
    seconds["convert"] = command_s("convert hands --out converted --model", STAND_IN, cwd=work)
    with serving("view", work / "hands", "--no-browser", folder=work, ready="Open") as page:

        def play() -> None:
            source = {"source": page.post("/motion/sources", json={}).json()["sources"][0]["id"]}
            last = page.post("/motion/sequences", json=source).json()[-1] | source
            page.post("/motion/timeline", json=last).raise_for_status()
            page.post("/motion/frames", json=last | {"start": 0, "size": 45}).raise_for_status()

        seconds["the player's first 45 frames of the last sequence"] = timed_s(play)
    return seconds | {"frames": Summary.of(Dataset.open(work / "hands")).frames}


def page_s(project: Path) -> dict[str, float]:
    """What the annotation page asks of its server."""
    with serving("annotate", "edit", project, "--no-browser", folder=project, ready="Open") as page:
        frame = page.get("/overview").json()["next"]

        def solve() -> None:
            page.post("/solve", json={}).raise_for_status()
            while (solving := page.get("/status").json()["solving"])["stage"]:
                time.sleep(0.1)
            assert solving["headline"], solving

        return {
            "open a frame in the page": timed_s(lambda: page.get(f"/frames/{frame}").raise_for_status()),
            "solve in the page": timed_s(solve),
        }


def time_annotate(frames: int, work: Path) -> dict[str, float]:
    truth = render_sequence(CLIPS.parent, 1, slice(frames), work / "depth")
    camera = " ".join(map(str, INTRINSICS))
    seconds = {
        "annotate new": command_s(f"annotate new marks depth --unit-mm 1 --intrinsics {camera}", cwd=work)
    }
    with Project(work / "marks") as project:
        for frame in project.info.references[:-1]:
            project.save_marks(frame, truth.marks(frame))
    seconds["annotate solve"] = command_s("annotate solve marks", cwd=work)
    with serving("serve", folder=work, ready="is ready") as api:
        seconds["annotate solve as a deployment"] = deployment_s(api, "annotate", project=f"{work}/marks")
    return seconds | page_s(work / "marks")


def on_each(time_one: Callable[[Input, Path], dict[str, float]], **inputs: Input) -> harness.Rows:
    """A column for each input, after a run that fills the caches."""
    with tempfile.TemporaryDirectory() as scratch:
        handmill.collect(SHORT, Path(scratch, "warm-up"), motion=True)
        columns = {name: time_one(each, Path(tempfile.mkdtemp(dir=scratch))) for name, each in inputs.items()}
    return {row: {name: column[row] for name, column in columns.items()} for row in columns["short"]}


def samples(_: argparse.Namespace) -> harness.Rows:
    """seconds, on a 2-second clip and on twelve minutes of mixed footage"""
    return on_each(time_samples, short=SHORT, long=build_footage(CLIPS, CACHE / "benchmark-footage", 10))


def motion(_: argparse.Namespace) -> harness.Rows:
    """seconds, on a 2-second clip and on the signing clips cut together"""
    return on_each(
        time_motion, short=SHORT, long=build_footage(CLIPS / "asl", CACHE / "benchmark-signing", 0.1)
    )


def depth(_: argparse.Namespace) -> harness.Rows:
    """seconds, on 60 and on 600 rendered frames with simulated marks"""
    with tempfile.TemporaryDirectory() as warm_up:
        time_annotate(20, Path(warm_up))
    return on_each(time_annotate, short=60, long=600)


if __name__ == "__main__":
    harness.run_parts(harness.parser(__doc__), samples, motion, depth)
