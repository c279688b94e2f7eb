"""`handmill collect --motion` and its `npz` export on real footage, beside MediaPipe Holistic.

    python -m venv peer && peer/bin/pip install mediapipe==0.10.14
    python benchmarks/motion.py --peer-python peer/bin/python [--only egodex views signing ...]

Without the peer, its rows are left out. Run `speed` and `memory` on a quiet machine.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import ffmpeg
import harness
import imageio_ffmpeg
import numpy as np
import pipeline
from labels_sets import Columns, Source, compare, counting_labels, load_set
from labels_stages import run_peer
from motion_scores import TUNED_ON, Arrays, accuracy, as_hands, cameras, disagreement, record_at
from pipeline_footage import build_footage

from handmill.hand.model import load_model
from handmill.media.probing import probe
from handmill.motion.contact import clearance_m
from handmill.storage.dataset import Dataset

EVERY_FRAME = 1000
HARD_CLIPS = ("faults/crossing.mp4", "videos/object_cups.mp4", "videos/wide_small_hands_juggle.mp4")
_scratch = tempfile.TemporaryDirectory()
SCRATCH = Path(_scratch.name)


def signing_clips() -> list[Source]:
    videos = harness.data() / "videos"
    paths = [*(videos / "asl").iterdir(), videos / "dgs_du_wohn_wo.mp4", videos / "rsl_slovo_portrait.mp4"]
    return [Source(path) for path in sorted(paths)]


@cache
def _collected(out: Path) -> dict[str, list[Arrays]]:
    """One run over all the footage, with the true focal length where there is one. By the source's path."""
    rows = [
        (source.path, cameras(name)[source.path.name]["K"][0][0])
        for name in ("egodex", "block", "leap")
        for source in load_set(name)
    ]
    rows += [
        (path, "")
        for path in (*(each.path for each in signing_clips()), *map(harness.data().joinpath, HARD_CLIPS))
    ]
    with (SCRATCH / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("url", "focal_px"), *rows])
    for command in (
        ("collect", SCRATCH / "list.csv", "--motion", "--out", out),
        ("export", out, "--format", "npz", "--out", SCRATCH / "npz"),
    ):
        subprocess.run([*harness.HANDMILL, *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    sequences = [dict(np.load(file)) for file in sorted((SCRATCH / "npz").rglob("*.npz"))]
    ids = {path: record_at(Dataset.open(out), path).id for path, _ in rows}
    return {str(path): [each for each in sequences if each["source_id"] == ids[path]] for path in ids}


def sequences_of(options: argparse.Namespace, sources: list[Source]) -> list[list[Arrays]]:
    return [_collected(options.dataset or SCRATCH / "dataset")[str(source.path)] for source in sources]


def holistic(options: argparse.Namespace, name: str, sources: list[Source]) -> Columns:
    return run_peer(options.peer_python, "holistic", name, sources, EVERY_FRAME)


def egodex(options: argparse.Namespace) -> harness.Rows:
    """every frame, with the true focal length"""
    sources, rows = load_set("egodex"), {}
    for name, own in (
        ("all", sources),
        ("not tuned on", [s for s in sources if s.path.name not in TUNED_ON]),
    ):
        sequences = sequences_of(options, own)
        rows[f"handmill, {name}"] = accuracy("egodex", own, as_hands(sequences))
        rows[f"handmill, {name}"]["sequences_a_clip"] = sum(map(len, sequences)) / len(own)
    if options.peer_python:  # it starts from a body, and has no metric 3D
        found = compare("egodex", sources, holistic(options, "egodex", sources))
        is_right = found["right"] & found["counts"]
        rows["Holistic, all"] = {
            "present_and_right_%": 100 * int(is_right.sum()) / len(counting_labels(sources, EVERY_FRAME))
        }
    return rows


def camera(_: argparse.Namespace) -> harness.Rows:
    """the turn and the focal length on egodex"""
    script = Path(__file__).with_name("motion_camera.py")
    printed = subprocess.check_output([sys.executable, script, "--only", "egodex", "--json"])
    return json.loads(printed.splitlines()[-1])


def views(options: argparse.Namespace) -> harness.Rows:
    """one hand through four fixed cameras"""
    rows = {}
    for name in ("block", "leap"):
        sequences = sequences_of(options, sources := load_set(name))
        longest = [max(own, key=lambda arrays: np.count_nonzero(arrays["state"])) for own in sequences]
        rows[name] = {"fixed_cameras": sum(str(each["camera"]) == "fixed" for each in longest)}
        rows[name] |= disagreement(longest) | accuracy(name, sources, as_hands(sequences))
    return rows


def signing(options: argparse.Namespace) -> harness.Rows:
    """frames with both hands; distinct ones lie a tenth of a hand apart or more"""
    hands = as_hands(sequences_of(options, sources := signing_clips()))
    sides = {
        "handmill": hands,
        "handmill, not filled in": {k: v[hands["state"] == 1] for k, v in hands.items()},
    }
    sides |= {"Holistic": holistic(options, "signing", sources)} if options.peer_python else {}
    return {name: _frames_with_both(own) for name, own in sides.items()}


def _frames_with_both(hands: Columns) -> dict[str, float]:
    places = zip(hands["source"], hands.get("sequence", hands["source"]), hands["frame_index"], strict=True)
    seen, counts = {}, Counter(both_hands=0, two_distinct_hands=0)
    for place, points in zip(places, hands["joints_2d"], strict=True):
        if (other := seen.setdefault(place, points)) is not points:
            nearest_px = np.linalg.norm(points[:, None] - other, axis=-1).min(axis=1).mean()
            counts.update(
                both_hands=1, two_distinct_hands=int(nearest_px > np.ptp(points, axis=0).max() / 10)
            )
    return counts


def steadiness(options: argparse.Namespace) -> harness.Rows:
    """with a guessed or estimated focal length; a gap between the skins under 0 is an overlap"""
    groups = {Path(name).name: [Source(harness.data() / name)] for name in HARD_CLIPS}
    rows = {}
    for name, sources in (groups | {"signing": signing_clips()}).items():
        sequences = [arrays for own in sequences_of(options, sources) for arrays in own]
        steps = np.concatenate([np.diff(each["joints_3d"][:, :, 0], axis=0) for each in sequences])
        both = np.concatenate([each["joints_3d"][each["state"].all(axis=1)] for each in sequences])
        rows[name] = {
            "sequences_a_clip": len(sequences) / len(sources),
            "largest_wrist_step_mm": 1000 * float(np.nanmax(np.linalg.norm(steps, axis=-1))),
            "largest_in_depth_mm": 1000 * float(np.nanmax(np.abs(steps[..., 2]))),
            "touching_frames": sum(int(each["touching"].sum()) for each in sequences),
            "narrowest_gap_mm": 1000 * float(clearance_m(load_model(), both).min()),
        }
    return rows


def speed(options: argparse.Namespace) -> harness.Rows:
    """the whole command, on the signing clips cut together as 720p at 30 frames a second"""
    [once] = build_footage(harness.data() / "videos/asl", SCRATCH, 0.1)
    video = _looped(once, options.minutes)
    facts = probe(video)
    warm_up = harness.data() / "videos/sign_studio_9frames_with_openpose.mp4"
    pipeline.timed(*harness.HANDMILL, "collect", warm_up, "--motion", "--out", SCRATCH / "warm-up")
    rows = {
        "handmill": pipeline.timed(
            *harness.HANDMILL, "collect", video, "--motion", "--out", SCRATCH / "speed"
        )
    }
    if options.peer_python:
        (jobs := SCRATCH / "jobs.json").write_text(
            json.dumps([(str(video), list(range(len(facts.timestamps))))])
        )
        script = Path(__file__).with_name("labels_peer.py")
        rows["Holistic"] = pipeline.timed(options.peer_python, script, "holistic", jobs)
    return {name: row | {"times_real_time": facts.duration_s / row["wall_s"]} for name, row in rows.items()}


def memory(options: argparse.Namespace) -> harness.Rows:
    """the whole command, on one shot of a signer before a fixed camera"""
    once = _to_and_fro(harness.data() / "videos/asl/sorry.mkv", options.memory_fps)
    return {
        f"{minutes} minutes": harness.measured(
            *harness.HANDMILL,
            "collect",
            _looped(once, minutes),
            "--motion",
            "--out",
            SCRATCH / f"long{minutes}",
        )
        for minutes in (6, 60)
    }


def _to_and_fro(video: Path, fps: float) -> Path:
    """The video forwards and then backwards, slowed down to that rate."""
    halves = ffmpeg.input(video).video.filter_multi_output("split")
    slowed = ffmpeg.concat(halves[0], halves[1].filter("reverse")).filter("setpts", f"N/{fps}/TB")
    _run(slowed.output(str(path := SCRATCH / "to_and_fro.mp4"), r=fps))
    return path


def _looped(video: Path, minutes: float) -> Path:
    path = SCRATCH / f"{video.stem}_{minutes:g}.mp4"
    _run(ffmpeg.input(video, stream_loop=-1).output(str(path), t=60 * minutes, c="copy"))
    return path


def _run(stream: ffmpeg.nodes.OutputStream) -> None:
    stream.run(cmd=imageio_ffmpeg.get_ffmpeg_exe(), quiet=True)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--peer-python", type=Path, help="a Python with mediapipe==0.10.14")
    parser.add_argument("--dataset", type=Path, help="keep the dataset here, so that a rerun detects nothing")
    parser.add_argument("--minutes", type=float, default=4, help="of footage for `speed`")
    parser.add_argument(
        "--memory-fps", type=float, default=4, help="the frame rate of the video for `memory`"
    )
    harness.run_parts(parser, egodex, camera, views, signing, steadiness, speed, memory)
