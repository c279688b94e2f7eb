"""The fast solver's accuracy and speed, beside the paper's solver, smplx and pymomentum.

    python benchmarks/fitting.py [--only accuracy tracks photos speed sizes] [--momentum PYTHON] [--json]

Errors are PA-MPJPE in millimetres. Real 3D joints get 2.5 mm of Gaussian noise in x and y, are projected,
and are fitted from 2D alone. Each NYU person is scored with a model from which all that was learnt from
that person is taken out. Nothing is learnt from Ge 2019, but its first half served to choose constants,
as did a tenth to a quarter of the NYU frames. See fitting_peers.py for the interpreter that runs pymomentum.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import harness
import numpy as np
import psutil
import pyarrow.dataset
from scipy.stats import spearmanr

import handmill
from handmill.hand.camera import project
from handmill.hand.metrics import pa_mpjpe
from handmill.hand.model import HandModel, load_model
from handmill.hand.prior import CORPUS, pose_corpus

DATA = harness.data()
NOISE_M = 0.0025
PAPER_HANDS = 96  # of each set: the paper's solver is slow
PEER_HANDS = 500
NYU_FPS = 30
FIRST_CALL = """
import time, numpy, handmill
start = time.perf_counter()
handmill.fit(numpy.random.default_rng(0).uniform(0, 99, (2, 21, 2)), False, image_size=(99, 99), track_id=0,
             timestamp=[0, 0.1])
print(time.perf_counter() - start)
"""

Results = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Poses:
    """True joints in metres, as right hands, and the noisy keypoints that are seen of them."""

    model: HandModel
    joints: np.ndarray
    keypoints: np.ndarray
    sequence: np.ndarray

    def fit(self, rows: np.ndarray | slice = slice(None), **options: object) -> "handmill.fitting.api.Fit":
        return handmill.fit(self.keypoints[rows], False, camera(), model=self.model, **options)

    def error_mm(self, joints: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        return 1000 * float(pa_mpjpe(joints, self.joints[rows]).mean())

    def spread(self, count: int) -> np.ndarray:
        return np.linspace(0, len(self.joints) - 1, min(count, len(self.joints))).astype(int)


@cache
def camera() -> np.ndarray:
    return np.load(DATA / "joints3d" / "nyu.npz")["K"]


def without(person: int) -> HandModel:
    model = load_model()
    model = replace(model, poses=pose_corpus(model)[np.load(CORPUS)["source"] != f"nyu{person}"])
    return replace(model, shapedirs=model.shapedirs * (np.arange(10) < 9)) if person == 0 else model


@cache
def sets() -> dict[str, Poses]:
    random = np.random.default_rng(2020)
    nyu, ge = (np.load(DATA / "joints3d" / name) for name in ("nyu.npz", "ge2019.npz"))

    def seen(model: HandModel, joints_mm: np.ndarray, sequence: np.ndarray) -> Poses:
        noise = random.normal(0, [NOISE_M, NOISE_M, 0], joints_mm.shape)
        return Poses(model, joints_mm / 1000, project(joints_mm / 1000 + noise, camera()), sequence)

    people = {person: nyu["subject"] == person for person in (0, 1)}
    halves = dict(zip(("first half", "second half"), np.split(ge["joints_mm"] * [-1, 1, 1], 2), strict=True))
    return {
        f"NYU person {person}": seen(without(person), nyu["joints_mm"][rows], nyu["sequence_id"][rows])
        for person, rows in people.items()
    } | {f"Ge 2019 {name}": seen(load_model(), half, np.arange(len(half))) for name, half in halves.items()}


def accuracy(options: argparse.Namespace) -> Results:
    results = {}
    for name, poses in sets().items():
        fitted, some = poses.fit(), poses.spread(PAPER_HANDS)
        in_3d = handmill.fit(joints_3d=poses.joints, is_left=False, model=poses.model)
        results[name] = {
            "hands": len(fitted),
            "fast_mm": poses.error_mm(fitted.joints_3d),
            "fast_on_sample_mm": poses.error_mm(fitted.joints_3d[some], some),
            "paper_on_sample_mm": poses.error_mm(poses.fit(some, solver="paper").joints_3d, some),
            "from_3d_mm": poses.error_mm(in_3d.joints_3d),
            "uncertainty_mm": float(fitted.uncertainty_mm.mean()),
            "its_rank_correlation": spearmanr(
                fitted.uncertainty_mm, pa_mpjpe(fitted.joints_3d, poses.joints)
            )[0],
        }
    for whole in ("NYU", "Ge 2019"):
        parts = [row for name, row in results.items() if name.startswith(whole)]
        counts = [row["hands"] for row in parts]
        means = {key: float(np.average([row[key] for row in parts], weights=counts)) for key in parts[0]}
        results[whole] = means | {"hands": sum(counts)}
    results["average"] = {key: (results["NYU"][key] + results["Ge 2019"][key]) / 2 for key in results["NYU"]}
    return {
        name: row | {"fast_over_paper": row["fast_on_sample_mm"] / row["paper_on_sample_mm"]}
        for name, row in results.items()
    }


def tracks(options: argparse.Namespace) -> Results:
    """The acceleration error is in millimetres a frame squared, with the joints taken from the wrist."""
    results = {}
    for name in ("NYU person 0", "NYU person 1"):
        for fps in (5, 30):
            poses = sets()[name]
            rows = np.arange(0, len(poses.joints), NYU_FPS // fps)
            ids, row = poses.sequence[rows], {}
            for way, extra in {
                "frames": {},
                "tracks": {"track_id": ids, "timestamp": rows / NYU_FPS},
            }.items():
                joints = poses.fit(rows, **extra).joints_3d
                error = joints - poses.joints[rows]
                change = np.diff(error - error[:, :1], 2, axis=0)[ids[2:] == ids[:-2]]
                row[f"{way}_mm"] = poses.error_mm(joints, rows)
                row[f"{way}_acceleration"] = 1000 * float(np.linalg.norm(change, axis=-1).mean())
            results[f"{name}, {fps} fps"] = row
    return results


def photos(options: argparse.Namespace) -> Results:
    labels = json.loads((DATA / "photos" / "labels.json").read_text())
    truth = {
        Path(label["image"]).name: label["joints3d_mm"] for label in labels if label["source"] == "ge2019"
    }
    with tempfile.TemporaryDirectory() as out:
        handmill.collect([DATA / "photos" / "ge2019"], out=out)
        samples = (
            pyarrow.dataset.dataset(Path(out, "samples")).to_table(["source_uri", "joints_3d"]).to_pydict()
        )
    names = [Path(uri).name for uri in samples["source_uri"]]
    errors = pa_mpjpe(np.array(samples["joints_3d"]), np.array([truth[name] for name in names]))
    later = np.isin(names, list(truth)[len(truth) // 2 :])
    return {
        name: {"photos": count, "hands_kept": len(values), "error_mm": float(values.mean())}
        for name, count, values in (
            ("Ge 2019", len(truth), errors),
            ("second half", len(truth) // 2, errors[later]),
        )
    }


def speed(options: argparse.Namespace) -> Results:
    """The fast solver's time covers its starts and meshes; pymomentum's covers neither."""
    from fitting_peers import fit_momentum, smplx_hands_per_cpu_second

    poses = sets()["NYU person 1"]
    some, rates, errors = poses.spread(PEER_HANDS), {}, {}
    errors["fast"] = poses.error_mm(poses.fit(some).joints_3d, some)
    rates["fast"] = 4000 / min(timed(lambda: poses.fit(poses.spread(4000)))[0] for _ in range(5))
    rates["paper through smplx"] = smplx_hands_per_cpu_second(poses.model, poses.keypoints[some], camera())
    for starts in (1, 2, 4) if options.momentum else ():
        peer = fit_momentum(options.momentum, poses.model, poses.keypoints[some], camera(), starts)
        name = f"pymomentum, starts: {starts}"
        rates[name], errors[name] = len(some) / peer.cpu_seconds, poses.error_mm(peer.joints, some)
    return {
        name: {"hands_per_cpu_second": rate, "fast_is_faster_by": rates["fast"] / rate}
        | ({"error_mm": errors[name]} if name in errors else {})
        for name, rate in rates.items()
    }


def sizes(options: argparse.Namespace) -> Results:
    results, poses = {}, sets()["NYU person 1"]
    poses.fit(slice(1), device=options.device)
    for count in (1, 100, 4000, 400_000):
        keypoints = np.resize(poses.keypoints.astype(np.float32), (count, 21, 2))

        def run(keypoints: np.ndarray = keypoints) -> int:
            fitted = handmill.fit(keypoints, False, camera(), model=poses.model, device=options.device)
            return sum(column.nbytes for column in fitted.columns().values())

        before = psutil.Process().memory_info().rss
        cpu_s, wall_s, result_bytes = min(timed(run) for _ in range(5 if count <= 4000 else 1))
        results[f"hands: {count:,}"] = {"wall_ms": 1000 * wall_s, "hands_per_cpu_second": count / cpu_s}
    peak = harness.peak_bytes()
    results["hands: 400,000"] |= {
        "result_mb": result_bytes / 1e6,
        "other_mb": (peak - before - result_bytes) / 1e6,
    }
    with tempfile.TemporaryDirectory() as empty:
        for name in ("first call after installing", "first call of a later process"):
            command, environment = [sys.executable, "-c", FIRST_CALL], os.environ | {"NUMBA_CACHE_DIR": empty}
            results[name] = {"wall_ms": 1000 * float(subprocess.check_output(command, env=environment))}
    return results


def timed(function: Callable) -> tuple:
    """CPU seconds on all threads, wall seconds, and what the function returns if that is a number."""
    cpu, wall = time.process_time(), time.perf_counter()
    value = function()
    return time.process_time() - cpu, time.perf_counter() - wall, value if isinstance(value, int) else 0


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--momentum", type=Path, help="a Python interpreter that has pymomentum")
    parser.add_argument("--device", default="cpu", help="for the part `sizes`")
    harness.run_parts(parser, accuracy, tracks, photos, speed, sizes)


if __name__ == "__main__":
    main()
