"""The measures of the paper's section 5.2 and of FreiHAND, summed in constant memory."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from handmill.hand.metrics import align_similarity
from handmill.network.lifting import Cameras, Points, to_camera

Measures = dict[str, np.ndarray]


class Curve(NamedTuple):
    """A PCK curve: the share of points whose `error` is within each threshold, up to `limit`."""

    title: str
    error: str
    auc: str
    limit: float

    @property
    def thresholds(self) -> np.ndarray:
        return np.linspace(0, self.limit, 101)


CURVES = (
    Curve("2D joints", "pose_error_px", "pose_auc_2d", 30),
    Curve("3D joints, aligned", "aligned_pose_error_mm", "pose_auc_3d", 50),
    Curve("3D mesh, aligned", "aligned_mesh_error_mm", "mesh_auc_3d", 50),
)


@dataclass(frozen=True)
class Space:
    """3D labels: joints in metres, and the camera. `px_per_m` is the scale of z in the mesh's label."""

    joints: Float[np.ndarray, "hands 21 3"]
    K: Cameras
    px_per_m: Float[np.ndarray, " hands"]
    mesh_px: Float[np.ndarray, "hands 778 3"] | None = None


@dataclass(frozen=True)
class Truth:
    """A joint without a label is NaN."""

    joints_2d: Float[np.ndarray, "hands 21 2"]
    space: Space | None = None


def measure(meshes_px: Points, truth: Truth, regressor: Float[np.ndarray, "21 778"]) -> Measures:
    """Every measure that the labels allow, for each point or hand.

    One picture does not tell a hand's distance, so a mesh is first moved to its label's mean depth.
    """
    joints_px = regressor @ meshes_px
    measures = {"pose_error_px": distances(joints_px[..., :2], truth.joints_2d)}
    if (space := truth.space) is None:
        return measures
    if space.mesh_px is None:
        behind_px = space.joints[..., 2] * space.px_per_m[:, None] - joints_px[..., 2]
    else:
        behind_px = space.mesh_px[..., 2] - meshes_px[..., 2]
    meshes_px = meshes_px + behind_px.mean(axis=1)[:, None, None] * (0, 0, 1)
    meshes_mm, true_joints_mm = 1000 * to_camera(meshes_px, space.K, space.px_per_m), 1000 * space.joints
    joints_mm = regressor @ meshes_mm
    measures["pose_error_mm"] = distances(joints_mm, true_joints_mm)
    measures["aligned_pose_error_mm"] = distances(align_similarity(joints_mm, true_joints_mm), true_joints_mm)
    if space.mesh_px is None:
        return measures
    true_mm = 1000 * to_camera(space.mesh_px, space.K, space.px_per_m)
    aligned_mm = align_similarity(meshes_mm, true_mm)
    f_5mm, f_15mm = np.transpose([f_scores(*pair, (5, 15)) for pair in zip(aligned_mm, true_mm, strict=True)])
    return measures | {
        "mesh_error_px": distances(meshes_px, space.mesh_px),
        "mae_px": np.abs(meshes_px - space.mesh_px),
        "mesh_error_mm": distances(meshes_mm, true_mm),
        "mae_mm": np.abs(meshes_mm - true_mm),
        "aligned_mesh_error_mm": distances(aligned_mm, true_mm),
        "f_5mm": f_5mm,
        "f_15mm": f_15mm,
    }


def distances(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - target, axis=-1)


def f_scores(
    points: Float[np.ndarray, "points 3"], target: Float[np.ndarray, "others 3"], within: tuple[float, ...]
) -> np.ndarray:
    """The harmonic mean of the shares of each set that lie that near to the other (Knapitsch et al. 2017)."""
    precision, recall = (
        (KDTree(other).query(own)[0] < np.array(within)[:, None]).mean(axis=1)
        for own, other in ((points, target), (target, points))
    )
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


class Tally:
    """Means and curves over all that was added. NaN counts as unlabelled."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._within: dict[str, np.ndarray] = {curve.error: 0 * curve.thresholds for curve in CURVES}

    def __contains__(self, name: str) -> bool:
        return name in self._counts

    def add(self, measures: Mapping[str, np.ndarray]) -> None:
        labelled = {name: values[~np.isnan(values)] for name, values in measures.items()}
        for name, values in labelled.items():
            if values.size:
                self._sums[name] += float(values.sum(dtype=float))
                self._counts[name] += values.size
        for curve in CURVES:
            errors = np.sort(labelled.get(curve.error, []))
            self._within[curve.error] += np.searchsorted(errors, curve.thresholds, side="right")

    def pck(self, curve: Curve) -> np.ndarray:
        return self._within[curve.error] / self._counts[curve.error]

    def auc(self, curve: Curve) -> float:
        return float(np.trapezoid(self.pck(curve), curve.thresholds) / curve.limit)

    def figures(self) -> dict[str, float]:
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        return means | {curve.auc: self.auc(curve) for curve in CURVES if curve.error in self}
