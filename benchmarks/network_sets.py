"""The sets of the labels benchmark with covered and blurred copies, and the network's errors on them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from labels_damage import DAMAGES
from labels_sets import SETS_3D, Source, compare, counting_labels, load_set, summarise
from labels_stages import detect, fit_and_filter

from handmill.hand.metrics import pa_mpjpe
from handmill.media.frame import Frame
from handmill.network.model.network import MeshNetwork
from handmill.network.predictor import camera_meshes

FPS = 5
COPIES = ("occluded", "blurred")
_MOST_COPIES = 120  # of a set


@dataclass(frozen=True)
class Still(Source):
    """One frame of a clip or a photo, with one of its labels, searched as a photo."""

    bgr: np.ndarray = field(kw_only=True)

    @property
    def is_photo(self) -> bool:
        return True

    def frames(self, fps: float) -> Iterator[Frame]:
        yield Frame(0, 0, self.edit(self.bgr))


def sources_of(name: str) -> list[Source]:
    """`name` is a set's, or as in `leap-blurred`."""
    name, _, damage = name.partition("-")
    return (
        [_damaged(each, damage, seed) for seed, each in enumerate(_stills(name))]
        if damage
        else load_set(name)
    )


def detections(name: str, work: Path) -> pa.Table:
    return detect(sources_of(name), FPS, work / "detections" / f"{name}.parquet")


def errors_mm(
    name: str, found: pa.Table, networks: dict[str, tuple[MeshNetwork, int | None]]
) -> dict[str, float]:
    """The fit's mean error and each network's at its looks, and the first two again on the kept hands."""
    hands = compare(name.partition("-")[0], sources_of(name), fit_and_filter(found))
    rows = np.flatnonzero(hands["counts"] & np.isfinite(hands["error_mm"]))
    errors, truth = {"fit": hands["error_mm"][rows]}, [label.joints_mm for label in hands["label"][rows]]
    for run, (network, looks) in networks.items():
        joints = (network.model.joint_regressor @ camera_meshes(network, found, looks))[rows]
        known = np.isfinite(truth)[..., 0]
        errors[run] = np.array([pa_mpjpe(a[k], b[k]) for a, b, k in zip(joints, truth, known, strict=True)])
    kept = {f"kept: {method}": errors[method][hands["kept"][rows]] for method in list(errors)[:2]}
    return {"hands": len(rows)} | {
        method: float(each.mean()) for method, each in (errors | kept).items() if len(each)
    }


def with_means(rows: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    return rows | {
        f"mean{copy}": _mean([rows[name + copy] for name in SETS_3D])
        for copy in ("", *(f"-{each}" for each in COPIES))
    }


def labels_by_stage(run: Path | None, work: Path) -> dict[str, float]:
    """The figures of labels.py, with a run as the detector's 3D stage."""
    rows = []
    for name in SETS_3D:
        sources = load_set(name)
        found = detect(sources, FPS, network=run) if run else detections(name, work)
        rows.append(
            summarise(compare(name, sources, fit_and_filter(found)), len(counting_labels(sources, FPS)))
        )
    return {name: value for name, value in _mean(rows).items() if name not in ("labels", "unmatched")}


def _mean(rows: list[dict[str, float]]) -> dict[str, float]:
    shared = [name for name in rows[0] if name != "hands" and all(name in row for row in rows)]
    return {name: float(np.mean([row[name] for row in rows])) for name in shared}


@cache
def _stills(name: str) -> list[Still]:
    stills = [
        Still(source.path, [replace(label, frame=0)], bgr=frame.bgr)
        for source in load_set(name)
        for frame in source.frames(FPS)
        for label in source.labels
        if label.counts and label.frame == frame.index
    ]
    return [stills[row] for row in np.unique(np.linspace(0, len(stills) - 1, _MOST_COPIES).astype(int))]


def _damaged(still: Still, damage: str, seed: int) -> Source:
    [label] = still.labels
    marked = replace(label, keypoints=label.keypoints[np.isfinite(label.keypoints[:, 0])])
    size_px, random = np.ptp(label.box, axis=0).max(), np.random.default_rng(seed)
    return replace(still, edit=DAMAGES[damage](replace(still, labels=[marked]), size_px, random).edit)
