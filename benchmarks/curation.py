"""How the cap's coverage selection compares with chance, on real sequences of poses."""

from pathlib import Path

import harness
import numpy as np
from scipy.spatial.distance import cdist

from handmill.filtering.coverage import pose_features, select_covering

CAPS = (100, 500)
RANDOM_SEEDS = 5


def measure_coverage(nyu_path: Path) -> dict[str, dict]:
    """The distance from each pose of a real sequence to the nearest kept one: RMS over joints, in mm."""
    nyu, results = np.load(nyu_path), {}
    for subject in np.unique(nyu["subject"]):
        joints_mm = nyu["joints_mm"][nyu["subject"] == subject]
        poses = (joints_mm - joints_mm.mean(axis=1, keepdims=True)).reshape(-1, 63) / np.sqrt(21)
        for cap in CAPS:
            draws = [
                np.random.default_rng(seed).choice(len(poses), cap, replace=False)
                for seed in range(RANDOM_SEEDS)
            ]
            covering = cdist(poses, poses[select_covering(pose_features(joints_mm), cap)]).min(axis=1)
            random = np.array([cdist(poses, poses[kept]).min(axis=1) for kept in draws])
            results[f"NYU person {subject}, {cap} of {len(poses)}"] = {
                "coverage_mean_mm": float(covering.mean()),
                "random_mean_mm": float(random.mean()),
                "coverage_worst_mm": float(covering.max()),
                "random_worst_mm": float(random.max(axis=1).mean()),
            }
    return results


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    coverage = measure_coverage(harness.data() / "joints3d" / "nyu.npz")
    harness.show("Distance to the nearest kept pose", coverage)
    harness.finish(options, {"coverage": coverage})


if __name__ == "__main__":
    main()
