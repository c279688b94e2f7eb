"""How fingers move together: a mixture of Gaussians over the hinge angles, with joint limits.

It is learnt from MANO's own poses when the model has them, and otherwise from the corpus that
tools/build_pose_corpus.py writes. Grasps get components of their own, which leave the others as they are.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.cluster.vq import kmeans2

from handmill.hand.hinges import angles_from_pose, finger_axes, pose_from_angles
from handmill.hand.model import HandModel

CORPUS = Path(__file__).parent / "assets" / "pose_corpus.npz"

LIMIT_SIGMA = 0.05  # radians beyond a joint's limit that cost as much as one standard deviation

_COMPONENTS, _GRASP_COMPONENTS = 32, 8
_GRASP_SHARE = 0.3
_POOLED_POSES = 30  # a component's covariance counts that of all components as this many poses
_GLOBAL_SHARE = 0.2  # of the whole corpus's covariance, added to each component's: other people differ
_LEAST_SPREAD = 0.04  # radians


@dataclass(frozen=True, eq=False)
class PosePrior:
    weights: Float[np.ndarray, " components"]
    means: Float[np.ndarray, "components 30"]
    precisions: Float[np.ndarray, "components 30 30"]
    lower: Float[np.ndarray, " 30"]
    upper: Float[np.ndarray, " 30"]

    @property
    def broad(self) -> int:
        """The component that is one Gaussian over all poses."""
        return len(self.means) - 1

    @cached_property
    def log_peaks(self) -> Float[np.ndarray, " components"]:
        """The logarithm of each component's weighted density at its mean, up to a constant."""
        return np.log(self.weights) + np.linalg.slogdet(self.precisions)[1] / 2

    def squared_distance(self, angles: Float[np.ndarray, "hands 30"]) -> Float[np.ndarray, " hands"]:
        """The squared Mahalanobis distance to the nearest component."""
        return self._squared_distances(angles).min(axis=1)

    def likeliest(self, angles: Float[np.ndarray, " 30"]) -> int:
        """The component with the greatest weighted density at a pose."""
        return int((self._squared_distances(angles[None]) - 2 * self.log_peaks).argmin())

    def beyond_limits(self, angles: Float[np.ndarray, "*hands 30"]) -> Float[np.ndarray, "*hands 30"]:
        return angles - np.minimum(np.maximum(angles, self.lower), self.upper)

    def _squared_distances(self, angles: np.ndarray) -> Float[np.ndarray, "hands components"]:
        factors, centres = self._whitening
        # One product a hand, so that its rounding does not depend on the batch.
        whitened = (angles[:, None].astype(np.float32) @ factors).reshape(-1, *centres.shape) - centres
        return np.vecdot(whitened, whitened)

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray]:
        factors = np.linalg.cholesky(self.precisions).astype(np.float32)
        return np.hstack(list(factors)), (self.means[:, None] @ factors)[:, 0].astype(np.float32)


def pose_corpus(model: HandModel) -> Float[np.ndarray, "poses 45"]:
    """Real poses, as `hand_pose` values for this model."""
    if model.poses is not None:
        return model.poses
    with np.load(CORPUS) as corpus:
        return pose_from_angles(finger_axes(model), corpus["angles"].astype(float))


@lru_cache(maxsize=8)
def pose_prior(model: HandModel, grasps: bool = False) -> PosePrior:
    free = _learn(angles_from_pose(finger_axes(model), pose_corpus(model).astype(float)), _COMPONENTS)
    if not grasps:
        return free
    with np.load(CORPUS) as corpus:
        held = _learn(corpus["grasps"].astype(float), _GRASP_COMPONENTS)
    shares = held.weights[:-1] / held.weights[:-1].sum()
    return replace(
        free,
        weights=np.r_[_GRASP_SHARE * shares, (1 - _GRASP_SHARE) * free.weights],
        means=np.r_[held.means[:-1], free.means],
        precisions=np.r_[held.precisions[:-1], free.precisions],
    )


def _learn(angles: Float[np.ndarray, "poses 30"], components: int) -> PosePrior:
    clusters = [angles[members] for members in _cluster(angles, components)]
    means = np.stack([cluster.mean(axis=0) for cluster in clusters])
    scatters = np.stack(
        [(cluster - mean).T @ (cluster - mean) for cluster, mean in zip(clusters, means, strict=True)]
    )
    counts = np.array([len(cluster) for cluster in clusters])
    overall, pooled = np.cov(angles.T, bias=True), scatters.sum(axis=0) / len(angles)
    local = (scatters + _POOLED_POSES * pooled) / (counts + _POOLED_POSES)[:, None, None]
    covariances = np.concatenate([local + _GLOBAL_SHARE * overall, overall[None]])
    weights = np.append(counts, counts.mean())
    return PosePrior(
        weights=weights / weights.sum(),
        means=np.vstack([means, angles.mean(axis=0)]),
        precisions=np.linalg.inv(covariances + _LEAST_SPREAD**2 * np.eye(30)),
        lower=np.quantile(angles, 0.002, axis=0),
        upper=np.quantile(angles, 0.998, axis=0),
    )


def _cluster(angles: Float[np.ndarray, "poses 30"], count: int) -> list[np.ndarray]:
    """The members of each k-means cluster. Hinges count by how far they move the finger."""
    points = angles * np.tile([1, 1, 0.3, 0.7, 0.5, 0.35], 5)
    centres = points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(int)]
    _, nearest = kmeans2(points, centres, iter=20, minit="matrix")
    return [np.flatnonzero(nearest == index) for index in np.unique(nearest)]
