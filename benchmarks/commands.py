"""Every command that works on collected data, on a 2-second clip and on twelve minutes of mixed footage.

    python benchmarks/commands.py [--json]

`collect` also runs from Python (a process's second call) and as a deployment (from trigger to final state).
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import platformdirs
import pyarrow.dataset
from pipeline_footage import build_footage

import handmill
from handmill.storage.schema import to_numpy

CLIPS = Path(os.environ["HANDMILL_TEST_DATA"]).resolve() / "videos"
HANDMILL = (sys.executable, "-m", "handmill")


def command_s(line: str, *inputs: Path, cwd: Path) -> float:
    started = time.perf_counter()
    subprocess.run([*HANDMILL, *line.split(), *inputs], cwd=cwd, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


@contextmanager
def service(folder: Path) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    serve = [*HANDMILL, "serve", "--port", str(port)]
    with (
        (log := folder / "log").open("w") as output,
        subprocess.Popen(serve, stdout=output, stderr=output) as server,
    ):
        try:
            while "is ready" not in log.read_text() and server.poll() is None:
                time.sleep(0.1)
            time.sleep(2)  # for the worker's first poll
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
    with service(work) as api:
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true")
    options, short = parser.parse_args(), [CLIPS / "asl" / "please.mkv"]
    footage = build_footage(CLIPS, platformdirs.user_cache_path("handmill") / "benchmark-footage", minutes=10)
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        handmill.collect(short, Path(scratch, "warm-up"))
        for name, videos in {"2 s clip": short, "12 minutes": footage}.items():
            (work := Path(scratch, name)).mkdir()
            figures[name] = time_all(videos, work)
    print(f"{'seconds':32}", *(f"{name:>11}" for name in figures))
    for row in figures["2 s clip"]:
        print(f"{row:32}", *(f"{column[row]:11.1f}" for column in figures.values()))
    if options.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
