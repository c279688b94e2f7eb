"""How right the hands are that pass the default filters, and how coverage selection compares with chance.

A hand is right if it has the labelled side and its fitted joints are on average within a tenth of the hand's
size of the labels. Thresholds and confidences were tuned on the even rows of labels.json; the odd rows are
held out.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import harness
import numpy as np
import pyarrow as pa
from curation_photos import Example, originals, with_copies
from scipy.spatial.distance import cdist
from scipy.stats import mannwhitneyu

from handmill.collection.detections import Row, detection_rows, detection_table
from handmill.collection.fit import fit_table, hands_table
from handmill.detection.catalogue import BUILTIN
from handmill.detection.registry import load_detector
from handmill.detection.tracking import track_hands
from handmill.filtering.coverage import pose_features, select_covering
from handmill.filtering.thresholds import judge, thresholds_for
from handmill.hand.model import load_model
from handmill.media.frame import Frame
from handmill.settings import Thresholds
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import SCORES, to_numpy

TOLERANCE = 0.1
CAPS = (100, 500)
RANDOM_SEEDS = 5


def detect(example: Example) -> list[Row]:
    """The row of the surest hand that overlaps the label, if any. Photos also show unlabelled hands."""
    frame, hands = next(track_hands(load_detector("builtin"), Path(), [Frame(0, 0.0, example.bgr)]))
    overlapping = [tracked for tracked in hands if example.is_shown_by(tracked.hand.keypoints)]
    overlapping.sort(key=lambda tracked: -tracked.hand.confidence.sum())
    name = f"{example.number}-{example.copy}"
    return list(detection_rows(SourceRecord(id=name, uri=name, kind="photo"), frame, overlapping[:1]))


def measure_labels(examples: list[Example], rows: list[list[Row]]) -> dict[str, dict]:
    detections = detection_table([row for found in rows for row in found])
    hands = hands_table(detections, fit_table(detections, load_model(), "fast", BUILTIN))
    found = [example for example, row in zip(examples, rows, strict=True) if row]
    scores = {name: to_numpy(hands, name) for name in (*SCORES, "valid")}
    passes = ~judge(scores, thresholds_for(BUILTIN, Thresholds())).astype(bool)
    right, joint_errors = rightness(found, hands)
    confidence = to_numpy(hands, "confidence")
    groups = {
        "all": lambda e: True,
        "held out": lambda e: e.number % 2 == 1,
        "originals": lambda e: e.copy == "original",
        "originals, Ge 2019": lambda e: e.copy == "original" and e.source == "ge2019",
        "originals, other sets": lambda e: e.copy == "original" and e.source != "ge2019",
    } | {copy: lambda e, copy=copy: e.copy == copy for copy in ("blurred", "shrunken", "occluded")}
    results = {}
    for name, belongs in groups.items():
        among = np.array([belongs(example) for example in found])
        results[name] = {
            "labelled": sum(map(belongs, examples)),
            "found": int(among.sum()),
            "right": int((among & right).sum()),
            "pass": int((among & passes).sum()),
            "pass_and_right": int((among & passes & right).sum()),
            "confidence_auc": area_under_curve(confidence[among], joint_errors[among]),
        }
    return results


def rightness(found: list[Example], hands: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Whether each fitted hand is right, and the errors of the detector's joints."""
    fitted, detected = (
        np.array(
            [example.errors(points) for example, points in zip(found, to_numpy(hands, name), strict=True)]
        )
        for name in ("joints_2d", "keypoints")
    )
    wrong_side = np.where(to_numpy(hands, "is_left"), "right", "left") == [example.side for example in found]
    return ~wrong_side & (np.nanmean(fitted, axis=1) < TOLERANCE), detected


def area_under_curve(confidence: np.ndarray, errors: np.ndarray) -> float:
    """The chance that a joint within the tolerance has more confidence than one beyond it."""
    good, bad = confidence[errors < TOLERANCE], confidence[errors >= TOLERANCE]
    return float(mannwhitneyu(good, bad).statistic / (len(good) * len(bad)))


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
    parser = harness.parser(__doc__)
    options, data = parser.parse_args(), harness.data()
    cv2.setNumThreads(1)
    examples = [copy for example in originals(data / "photos") for copy in with_copies(example)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        labels = measure_labels(examples, list(pool.map(detect, examples)))
    coverage = measure_coverage(data / "joints3d" / "nyu.npz")
    harness.show("Labelled hands", labels)
    harness.show("Distance to the nearest kept pose", coverage)
    shares = {name: labels[name]["pass_and_right"] / labels[name]["pass"] for name in ("all", "held out")}
    ge_share = labels["originals, Ge 2019"]["pass"] / labels["originals, Ge 2019"]["labelled"]
    print(f"Right among those that pass: {shares['all']:.1%}, held out {shares['held out']:.1%} (target 98%)")
    print(f"Ge 2019 hands that pass: {ge_share:.1%} (target 70%)")
    harness.finish(
        options, {"labels": labels, "coverage": coverage, "right_share": shares, "ge_share": ge_share}
    )


if __name__ == "__main__":
    main()
