"""The whole `handmill collect` against a plain OpenCV and MediaPipe Hands script, at 5 frames a second.

    python -m venv peer && peer/bin/pip install mediapipe==0.10.14
    python benchmarks/pipeline.py --peer-python peer/bin/python

Each side runs as a fresh process, after a short run that fills its caches. The footage has no labels, so one
rule judges both: a hand is real if both sides found it, or if the peer's own detector finds it afresh in a
close-up. A hand that one side reports twice counts once.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import harness
import numpy as np
import platformdirs
import psutil
import pyarrow.dataset
from pipeline_footage import build_footage

from handmill.media.probing import probe

PEER_SCRIPT = Path(__file__).with_name("pipeline_peer.py")
SAME_HAND_SHARE = 0.25

Hands = dict[tuple[str, int], list[np.ndarray]]
"""Keypoints by video and frame."""


def timed(*command: str | Path) -> dict[str, float]:
    """CPU time is the whole machine's, so that it includes every process that the command starts."""
    busy_s, started = machine_busy_s(), time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return {"wall_s": time.perf_counter() - started, "cpu_s": machine_busy_s() - busy_s}


def machine_busy_s() -> float:
    times = psutil.cpu_times()
    return times.user + times.system


def run_handmill(videos: list[Path], out: Path) -> tuple[dict, Hands]:
    cost = timed(*harness.HANDMILL, "collect", *videos, "--out", out)
    status = json.loads(subprocess.check_output([*harness.HANDMILL, "status", out, "--json"]))
    if skipped := [source["uri"] for source in status["sources"] if not source["frames"]]:
        sys.exit(f"collect passed over {skipped}, so its time would flatter it")
    table = pyarrow.dataset.dataset(out / "hands").to_table(["source_uri", "frame_index", "keypoints"])
    rows = table.rename_columns(["video", "frame", "keypoints"]).to_pylist()
    return cost | {name: status[name] for name in ("frames", "kept", "seconds")}, by_frame(rows)


def run_peer(python: Path, command: str, inputs: list[Path], scratch: Path) -> tuple[dict, Hands]:
    cost = timed(python, PEER_SCRIPT, command, scratch / "peer.json", *inputs)
    return cost, by_frame(json.loads((scratch / "peer.json").read_text()))


def by_frame(rows: list[dict]) -> Hands:
    hands: Hands = defaultdict(list)
    for row in rows:
        hands[row["video"], row["frame"]].append(np.array(row["keypoints"]))
    return hands


def is_among(hand: np.ndarray, others: list[np.ndarray]) -> bool:
    reach_px = SAME_HAND_SHARE * np.ptp(hand, axis=0).max()
    return any(np.linalg.norm(hand - other, axis=1).mean() < reach_px for other in others)


def count_hands(ours: Hands, peers: Hands, python: Path, scratch: Path) -> list[dict[str, int]]:
    """For each side: the hands that it reported, and how many different real ones they are."""
    sides = ((ours, peers), (peers, ours))
    disputed = [
        {"video": video, "frame": frame, "keypoints": hand.tolist()}
        for own, other in sides
        for (video, frame), hands in own.items()
        for hand in hands
        if not is_among(hand, other.get((video, frame), []))
    ]
    (scratch / "disputed.json").write_text(json.dumps(disputed))
    _, reviewed = run_peer(python, "review", [scratch / "disputed.json"], scratch)
    return [
        {
            "hands": sum(map(len, own.values())),
            "real_hands": sum(
                is_among(hand, other.get(key, []) + reviewed[key]) and not is_among(hand, hands[:row])
                for key, hands in own.items()
                for row, hand in enumerate(hands)
            ),
        }
        for own, other in sides
    ]


def compare(python: Path, minutes: float) -> dict:
    clips = harness.data() / "videos"
    videos = build_footage(clips, platformdirs.user_cache_path("handmill") / "benchmark-footage", minutes)
    with tempfile.TemporaryDirectory() as name:
        scratch, warm_up = Path(name), [clips / "sign_studio_9frames_with_openpose.mp4"]
        run_peer(python, "detect", warm_up, scratch)
        run_handmill(warm_up, scratch / "warm-up")
        peer, peer_hands = run_peer(python, "detect", videos, scratch)
        ours, our_hands = run_handmill(videos, scratch / "dataset")
        our_counts, peer_counts = count_hands(our_hands, peer_hands, python, scratch)
    return {
        "minutes": sum(probe(video).duration_s for video in videos) / 60,
        "cores": psutil.cpu_count(),
        "handmill": ours | our_counts,
        "mediapipe": peer | peer_counts,
        "speedup": peer["wall_s"] / ours["wall_s"],
    }


def show(result: dict) -> None:
    title = f"{result['minutes']:.1f} minutes of 720p, {result['cores']} cores: {result['speedup']:.2f}x"
    columns = ("wall_s", "cpu_s", "hands", "real_hands")
    harness.show(
        title, {side: {name: result[side][name] for name in columns} for side in ("handmill", "mediapipe")}
    )
    seconds = result["handmill"]["seconds"]
    shares = {
        stage: {"seconds": each, "percent": 100 * each / sum(seconds.values())}
        for stage, each in seconds.items()
    }
    harness.show("handmill's workers", shares)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="a Python with mediapipe==0.10.14")
    parser.add_argument("--minutes", type=float, default=10, help="least footage, rounded up to whole files")
    options = parser.parse_args()
    result = compare(options.peer_python, options.minutes)
    show(result)
    harness.finish(options, result)


if __name__ == "__main__":
    main()
