"""The whole `handmill collect` against a plain OpenCV and MediaPipe Hands script, at 5 frames a second.

    python -m venv peer && peer/bin/pip install mediapipe==0.10.14
    python benchmarks/pipeline.py --peer-python peer/bin/python

Each side runs as a fresh process on the same files and cores, after a short run that fills its caches. Its
CPU time is that of all its processes, from start to exit. One rule judges the hands of both: a hand is real
if both sides found it, or if the peer's own detector finds it afresh in a close-up. A hand that one side
reports twice counts once. A side misses an appearance if it has no frame of a real hand that the other
follows for two seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import platformdirs
import pyarrow.dataset
from pipeline_hands import Hands, appearances, by_tick, disputed, missed, real
from pipeline_shots import HELD_OUT, TUNED, build_files

from handmill.threads import CORES, in_parallel

PEER_SCRIPT = Path(__file__).with_name("pipeline_peer.py")
MATERIALS = {"held-out": HELD_OUT, "tuned": TUNED}


def timed(*command: str | Path) -> dict[str, float]:
    """The CPU time includes every process that the command starts and waits for, as both sides do."""
    before, started = os.times(), time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    after = os.times()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    return {"cpu_s": cpu_s, "wall_s": time.perf_counter() - started}


def run_handmill(videos: list[Path], out: Path) -> tuple[dict, Hands]:
    cost = timed(*harness.HANDMILL, "collect", *videos, "--out", out)
    status = json.loads(subprocess.check_output([*harness.HANDMILL, "status", out, "--json"]))
    if skipped := [source["uri"] for source in status["sources"] if source["state"] != "done"]:
        sys.exit(f"collect passed over {skipped}, so its time would flatter it")
    table = pyarrow.dataset.dataset(out / "hands").to_table(["source_uri", "frame_index", "keypoints"])
    paths = {video.name: str(video) for video in videos}
    rows = table.rename_columns(["video", "frame", "keypoints"]).to_pylist()
    return cost, by_tick([row | {"video": paths[Path(row["video"]).name]} for row in rows])


def run_peer(python: Path, command: str, inputs: list[Path], out: Path) -> tuple[dict, Hands]:
    cost = timed(python, PEER_SCRIPT, command, out, *inputs)
    return cost, by_tick(json.loads(out.read_text()))


def review(python: Path, claims: list[dict], scratch: Path) -> Hands:
    def of_video(video: str) -> Hands:
        path = scratch / f"{Path(video).stem}.json"
        path.write_text(json.dumps([claim for claim in claims if claim["video"] == video]))
        return run_peer(python, "review", [path], path)[1]

    seen = in_parallel(of_video, {claim["video"] for claim in claims})
    return {key: hands for each in seen for key, hands in each.items()}


def count_hands(ours: Hands, peers: Hands, reviewed: Hands) -> list[dict[str, int]]:
    return [
        {
            "hands": sum(map(len, own.values())),
            "real_hands": sum(map(len, real(own, other, reviewed).values())),
            "appearances": len(list(appearances(real(own, other, reviewed)))),
            "appearances_missed": len(missed(own, real(other, own, reviewed))),
        }
        for own, other in ((ours, peers), (peers, ours))
    ]


def compare(python: Path, videos: list[Path], scratch: Path) -> harness.Rows:
    peer, peers = run_peer(python, "detect", videos, scratch / "peer.json")
    own, ours = run_handmill(videos, scratch / videos[0].stem)
    reviewed = review(python, disputed(ours, peers) + disputed(peers, ours), scratch)
    own_counts, peer_counts = count_hands(ours, peers, reviewed)
    speedup = {"times_as_fast": peer["cpu_s"] / own["cpu_s"]}
    return {"handmill": own | own_counts | speedup, "mediapipe": peer | peer_counts}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="a Python with mediapipe==0.10.14")
    parser.add_argument("--minutes", type=float, default=10, help="of each footage, in files of two")
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--material", choices=MATERIALS, default="held-out")
    options, result = parser.parse_args(), {}
    cache = platformdirs.user_cache_path("handmill") / "benchmark-shots" / options.material
    footage = build_files(MATERIALS[options.material], cache, options.minutes, options.height)
    with tempfile.TemporaryDirectory() as folder:
        scratch, warm_up = Path(folder), [harness.data() / "videos/sign_studio_9frames_with_openpose.mp4"]
        run_peer(options.peer_python, "detect", warm_up, scratch / "peer.json")
        run_handmill(warm_up, scratch / "warm-up")
        for name, videos in footage.items():
            result[name] = compare(options.peer_python, videos, scratch)
            harness.show(f"{name}: {len(videos)} files of {options.height}p, {CORES} cores", result[name])
    harness.finish(options, result)


if __name__ == "__main__":
    main()
