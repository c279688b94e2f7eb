"""Several estimates at one hand become one `Hand`, with a confidence for each joint."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from handmill.detection.builtin.landmarks import Estimate, region_around
from handmill.detection.builtin.regions import Region
from handmill.detection.protocol import Hand

# Logistic models of "this joint is within a tenth of the hand's size of the truth", for one, two and more
# estimates. The terms: a constant, the presence logit, and the logs of the 3D mismatch and of their spread.
_CONFIDENCE_WEIGHTS = np.array(
    [[-3.1, 0.53, -0.9, 0.0], [-5.8, 0.31, -0.65, -1.23], [-7.6, 0.1, -0.58, -2.0]]
)
_SURE_OF_SIDE = 0.85
# Two clasped hands look the same from every crop, but their joints are far from those of any one hand in 3D.
_USUAL_MISMATCH, _PER_UNUSUAL_MISMATCH = 0.11, -14


@dataclass(frozen=True, eq=False)
class Detection:
    """A hand in one frame, as the mean of the estimates of it.

    `neighbour` is an estimate of the same hand in a neighbouring frame. It moves no joint, but where the
    pose has held, its agreement vouches for a single one as a second one would.
    """

    estimates: tuple[Estimate, ...]
    neighbour: Estimate | None = None

    @cached_property
    def keypoints(self) -> Float[np.ndarray, "21 2"]:
        return self._mean("keypoints")

    @cached_property
    def size_px(self) -> float:
        return max(float(np.ptp(self.keypoints, axis=0).max()), 1.0)

    @cached_property
    def region(self) -> Region:
        return self.estimates[0].ideal if len(self.estimates) == 1 else region_around(self.keypoints)

    @cached_property
    def hand(self) -> Hand:
        is_left = bool(self._mean("left") > 0.5)
        return Hand(self.keypoints, self._confidence(), is_left, self._mean("depth"), self._mean("world"))

    @cached_property
    def quality(self) -> float:
        return float(self.hand.confidence.mean())

    def moved(self, shift_px: Float[np.ndarray, "2"]) -> "Detection":
        return replace(
            self,
            estimates=tuple(
                replace(estimate, keypoints=estimate.keypoints + shift_px) for estimate in self.estimates
            ),
        )

    def is_same_hand(self, other: "Detection") -> bool:
        """Whether the joints coincide, or one is only a part of the other. Clasped hands are neither."""
        small, large = sorted((self, other), key=lambda detection: detection.size_px)
        distances = np.linalg.norm(small.keypoints[:, None] - large.keypoints, axis=2) / large.size_px
        could_be_part = small.hand.is_left == large.hand.is_left or small.size_px < 0.5 * large.size_px
        return bool(
            distances.diagonal().mean() < 0.25 or (could_be_part and distances.min(axis=1).mean() < 0.15)
        )

    def _mean(self, name: str) -> np.ndarray:
        first, *others = (getattr(estimate, name) for estimate in self.estimates)
        return np.asarray(sum(others, first) / len(self.estimates) if others else first)

    def _confidence(self) -> Float[np.ndarray, "21"]:
        presence = np.clip([estimate.presence for estimate in self.estimates], 1e-4, 1 - 1e-4)
        presence_logit = np.log(presence / (1 - presence)).mean()
        mismatch = _mismatch_px(self.keypoints, self._mean("world")) / self.size_px
        opinions = np.array([estimate.keypoints for estimate in self.estimates]) / self.size_px
        confidence = _chance_right(presence_logit, mismatch, opinions)
        if self.neighbour is not None:
            opinions = np.array([self.keypoints, self.neighbour.keypoints]) / self.size_px
            vouched = _chance_right(presence_logit, mismatch, opinions - opinions.mean(axis=1, keepdims=True))
            confidence = max(confidence, vouched, key=np.sum)
        return confidence * min((0.5 + abs(self._mean("left") - 0.5)) / _SURE_OF_SIDE, 1.0)


def _chance_right(
    presence_logit: float, mismatch: Float[np.ndarray, "21"], opinions: Float[np.ndarray, "estimates 21 2"]
) -> Float[np.ndarray, "21"]:
    """Lengths are in hand sizes."""
    spread = np.sqrt(((opinions - opinions.mean(axis=0)) ** 2).sum(axis=(0, 2)) / max(len(opinions) - 1, 1))
    constant, per_presence, per_mismatch, per_spread = _CONFIDENCE_WEIGHTS[min(len(opinions), 3) - 1]
    logit = constant + per_presence * presence_logit
    logit += per_mismatch * np.log(mismatch + 0.01) + per_spread * np.log(spread + 0.005)
    logit += _PER_UNUSUAL_MISMATCH * max(mismatch.mean() - _USUAL_MISMATCH, 0)
    return 1 / (1 + np.exp(-logit))


def _mismatch_px(
    keypoints: Float[np.ndarray, "21 2"], world: Float[np.ndarray, "21 3"]
) -> Float[np.ndarray, "21"]:
    """How far the keypoints are from the best view of the world joints, which a separate head predicts."""
    keypoints, world = keypoints - keypoints.mean(axis=0), world - world.mean(axis=0)
    u, _, vt = np.linalg.svd(world.T @ keypoints, full_matrices=False)
    view = world @ u @ vt
    return np.linalg.norm(view * (view * keypoints).sum() / (view * view).sum() - keypoints, axis=1)
