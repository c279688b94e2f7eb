"""The labelled footage, and the rules by which found hands are matched with its labels and scored."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import harness
import numpy as np
from scipy.stats import spearmanr

from handmill.hand.metrics import pa_mpjpe
from handmill.media.frame import Frame
from handmill.media.photos import read_photo
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample

SETS_3D = ("block", "egodex", "leap", "rhd")
LOOSE_2D = ("egodex", "leap")
MIN_IOU, TOLERANCE, TOLERANCE_MM = 0.2, 0.1, 20

Columns = dict[str, np.ndarray]
"""One row a hand: `source` (its number in the set), `frame_index`, `is_left`, `joints_2d`, `joints_3d` in
metres, `kept`, and perhaps `uncertainty_mm` and more."""


@dataclass(frozen=True, eq=False)
class Label:
    """Unlabelled joints are NaN. Only a label that `counts` has to be found."""

    frame: int
    side: str | None
    box: np.ndarray
    keypoints: np.ndarray
    joints_mm: np.ndarray
    counts: bool


@dataclass(frozen=True)
class Source:
    """A clip or a photo. `edit` changes each picture before it is searched."""

    path: Path
    labels: list[Label] = field(default_factory=list)
    edit: Callable[[np.ndarray], np.ndarray] = np.asarray

    @property
    def is_photo(self) -> bool:
        return self.path.suffix in (".jpg", ".png")

    def indices(self, fps: float) -> list[int]:
        return [0] if self.is_photo else sample(probe(self.path), fps).tolist()

    def frames(self, fps: float) -> Iterator[Frame]:
        whole = [read_photo(self.path)] if self.is_photo else read_frames(probe(self.path), self.indices(fps))
        return (Frame(frame.index, frame.timestamp, self.edit(frame.bgr)) for frame in whole)


@cache
def load_set(name: str) -> list[Source]:
    """A set of truth/, or `ge` or `photos`: Ge et al.'s photos, and those of five other sets."""
    rows = defaultdict(list)
    if name in ("ge", "photos"):
        folder = harness.data() / "photos"
        for row in json.loads((folder / "labels.json").read_text()):
            if (row["source"] == "ge2019") == (name == "ge"):
                rows[folder / row["image"]].append(row)
    else:
        folder = harness.data() / "truth" / name
        rows.update({path: [] for path in (folder / "media").iterdir()})
        for row in map(json.loads, (folder / "labels.jsonl").read_text().splitlines()):
            rows[folder / "media" / row["source"]].append(row)
    least_joints = 10 if name in ("block", "photos") else 18
    sizes = {path: np.array(next(Source(path).frames(0.001)).bgr.shape[1::-1]) for path in rows}
    return [
        Source(path, [_label(row, sizes[path], least_joints) for row in rows[path]]) for path in sorted(rows)
    ]


def _label(row: dict, size_px: np.ndarray, least_joints: int) -> Label:
    joints_mm = np.array(row.get("joints3d_mm") or np.full((21, 3), np.nan), float)
    joints_mm[~np.array(row.get("joints3d_valid", [True] * 21), bool)] = np.nan
    points = np.array(row.get("keypoints", np.zeros((21, 3))), float)
    keypoints = np.where(points[:, 2:] > 0, points[:, :2], np.nan)
    if "box" in row:
        box = np.array(row["box"], float).reshape(2, 2)
        counts = (box[1] - box[0] >= 48).all() and (box[0] > 2).all() and (box[1] < size_px - 3).all()
    else:
        box = box_of(keypoints)
        in_view = ((keypoints >= 0) & (keypoints < size_px)).all(axis=1)
        counts = in_view.sum() >= least_joints and (box[1] - box[0]).max() >= 32
    return Label(row.get("frame", 0), row["side"], box, keypoints, joints_mm, bool(counts))


def box_of(points: np.ndarray) -> np.ndarray:
    return np.stack([np.fmin.reduce(points), np.fmax.reduce(points)])


def iou(a: np.ndarray, b: np.ndarray) -> float:
    shared = (np.minimum(a[1], b[1]) - np.maximum(a[0], b[0])).clip(min=0).prod()
    return float(np.nan_to_num(shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared)))


def match(sources: list[Source], hands: Columns) -> np.ndarray:
    """Each hand's label, or None. Pairs are made in order of their boxes' overlap."""
    places = zip(hands["source"], hands["frame_index"], strict=True)
    pairs = [
        (iou(box_of(hands["joints_2d"][row]), label.box), row, label)
        for row, (source, frame) in enumerate(places)
        for label in sources[source].labels
        if label.frame == frame
    ]
    labels, taken = np.full(len(hands["source"]), None, object), set()
    for overlap, row, label in sorted(pairs, key=lambda pair: -pair[0]):
        if overlap >= MIN_IOU and labels[row] is None and label not in taken:
            labels[row] = label
            taken.add(label)
    return labels


def compare(name: str, sources: list[Source], hands: Columns) -> Columns:
    """Add each hand's `label`, `counts`, `side_right`, `error_2d` (in hand sizes), `error_mm`, `right`."""
    labels = match(sources, hands)
    counts, side_right = np.zeros((2, len(labels)), bool)
    error_2d, error_mm = np.full((2, len(labels)), np.nan)
    for row in np.flatnonzero(labels):
        label = labels[row]
        counts[row], side_right[row] = (
            label.counts,
            label.side != ("right" if hands["is_left"][row] else "left"),
        )
        if (known := np.isfinite(label.keypoints[:, 0])).any():
            gaps_px = np.linalg.norm(hands["joints_2d"][row] - label.keypoints, axis=1)[known]
            error_2d[row] = gaps_px.mean() / np.ptp(label.box, axis=0).max()
        if (known := np.isfinite(label.joints_mm[:, 0])).sum() > 3:
            error_mm[row] = pa_mpjpe(hands["joints_3d"][row][known], label.joints_mm[known])
    right = side_right & ~(error_mm >= TOLERANCE_MM if name in LOOSE_2D else error_2d >= TOLERANCE)
    scores = {"counts": counts, "side_right": side_right, "error_2d": error_2d, "error_mm": error_mm}
    return hands | scores | {"label": labels, "right": right}


def counting_labels(sources: list[Source], fps: float) -> list[Label]:
    sampled = [set(source.indices(fps)) for source in sources]
    pairs = zip(sources, sampled, strict=True)
    return [
        label for source, frames in pairs for label in source.labels if label.counts and label.frame in frames
    ]


def summarise(hands: Columns, labels: int) -> dict[str, float]:
    """The figures of compared hands. Those that match a label that does not count are left aside."""
    counts, kept, right = hands["counts"], hands["kept"], hands["right"]
    judged = kept & (counts | ~hands["label"].astype(bool))
    with_3d = counts & np.isfinite(hands["error_mm"])
    figures = {
        "labels": labels,
        "found_%": 100 * counts.sum() / labels,
        "side_right_%": 100 * _mean(hands["side_right"][counts]),
        "yield_%": 100 * (counts & kept & right).sum() / labels,
        "kept_right_%": 100 * _mean(right[judged]),
        "unmatched": int((~hands["label"].astype(bool)).sum()),
        "found_mm": _mean(hands["error_mm"][with_3d]),
        "kept_mm": _mean(hands["error_mm"][with_3d & kept]),
    }
    if "uncertainty_mm" in hands and with_3d.sum() > 2:
        said, true = hands["uncertainty_mm"][with_3d], hands["error_mm"][with_3d]
        figures |= {
            "uncertainty_rank": spearmanr(said, true).statistic,
            "uncertainty_ratio": said.mean() / true.mean(),
        }
    return {name: float(value) for name, value in figures.items() if np.isfinite(value)}


def _mean(values: np.ndarray) -> float:
    return values.mean() if len(values) else np.nan
