"""Every command through each of its interfaces, on a 2-second clip and on twelve minutes of mixed footage.

    python benchmarks/commands.py [--json]

`collect` also runs from Python (a process's second call) and as a deployment (from trigger to final state).
`annotate` runs on rendered depth sequences of 2 and of 100 seconds, with simulated marks.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import harness
import httpx
import numpy as np
import platformdirs
import pyarrow.dataset
from annotation_scene import INTRINSICS, render_sequence
from pipeline_footage import build_footage

import handmill
from handmill.annotation.project import Project
from handmill.storage.schema import to_numpy

CLIPS = harness.data() / "videos"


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


def time_all(videos: list[Path], work: Path) -> dict[str, float]:
    seconds = {"collect": command_s("collect --out hands", *videos, cwd=work)}
    started = time.perf_counter()
    summary = handmill.collect(videos, work / "from-python")
    seconds["collect from Python"] = time.perf_counter() - started
    with serving("serve", folder=work, ready="is ready") as api:
        sources, brief = "\n".join(map(str, videos)), {"max_steps": 50}
        seconds["collect as a deployment"] = deployment_s(
            api, "collect", sources=sources, out=f"{work}/deployed"
        )
        seconds["train 50 steps as a deployment"] = deployment_s(
            api, "train", datasets=f"{work}/hands", out=f"{work}/deployed-run", settings=brief
        )
    hands = pyarrow.dataset.dataset(work / "hands" / "hands").to_table(["keypoints", "is_left", "K"])
    np.savez(work / "in.npz", **{name: to_numpy(hands, name) for name in hands.column_names})
    formats = ("coco", "obj", "youtube3dhands", "video", "labels")
    lines = {
        "train 50 steps": "train hands --out run --max-steps 50",
        "evaluate": "evaluate run hands",
        "predict": "predict --out found run",
        "fit": "fit in.npz --out out.npz",
        "status": "status hands",
        "verify": "verify hands",
        **{f"export {name}": f"export hands --format {name} --out {name}" for name in formats},
        "restore": "restore labels --out restored --videos",
        "remove": f"remove hands {summary.sources[0].id}",
    }
    for name, line in lines.items():
        seconds[name] = command_s(line, *videos if name in ("predict", "restore") else (), cwd=work)
    return seconds | {"hands found": summary.found, "hands kept": summary.kept}


def page_s(project: Path) -> dict[str, float]:
    """What the annotation page asks of its server."""
    with serving("annotate", "edit", project, "--no-browser", folder=project, ready="Open") as page:
        frame, seconds = page.get("/status").json()["next"], {}
        started = time.perf_counter()
        page.get(f"/frames/{frame}").raise_for_status()
        seconds["annotate: open a frame in the page"] = time.perf_counter() - started
        started = time.perf_counter()
        page.post("/solve", json={}).raise_for_status()
        while (solving := page.get("/solving").json())["stage"]:
            time.sleep(0.1)
        assert solving["headline"], solving
        return seconds | {"annotate solve in the page": time.perf_counter() - started}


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


def main() -> None:
    parser = harness.parser(__doc__)
    options, short = parser.parse_args(), [CLIPS / "asl" / "please.mkv"]
    footage = build_footage(CLIPS, platformdirs.user_cache_path("handmill") / "benchmark-footage", minutes=10)
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        handmill.collect(short, Path(scratch, "warm-up"))
        time_annotate(20, Path(scratch, "warm-up-depth"))
        for name, (videos, frames) in {"short": (short, 60), "long": (footage, 3000)}.items():
            (work := Path(scratch, name)).mkdir()
            figures[name] = time_annotate(frames, work) | time_all(videos, work)
    by_command = {row: {name: column[row] for name, column in figures.items()} for row in figures["short"]}
    harness.show("Seconds", by_command)
    harness.finish(options, figures)


if __name__ == "__main__":
    main()
