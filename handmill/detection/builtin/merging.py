"""Several estimates of one hand become one `Hand`, with a confidence for each joint."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from handmill.detection.builtin.landmarks import Estimate, region_around, sigmoid
from handmill.detection.builtin.regions import Region
from handmill.detection.protocol import Hand

# As printed by tools/measure_detector.py: the weight of each of `Detection.confidence_terms`.
_CONFIDENCE_WEIGHTS = np.array([-6.91, -2.85])


@dataclass(frozen=True, eq=False)
class Detection:
    """A hand in one frame, as the mean of the estimates of it.

    `neighbour` is an estimate of the same hand in a neighbouring frame. It moves no joint.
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
        left = float(sigmoid(self._mean("left_logit")))
        return Hand(
            self.keypoints,
            self._mean("presence") * sigmoid(self.confidence_terms() @ _CONFIDENCE_WEIGHTS),
            left > 0.5,
            self._mean("depth"),
            self._mean("world"),
            self._mean("visibility"),
            self.spread,
            left,
        )

    @cached_property
    def spread(self) -> Float[np.ndarray, "21 2"]:
        """The estimates' own spread, widened by their disagreement."""
        if len(self.estimates) == 1:
            return self.estimates[0].spread
        in_plane = np.var([each.keypoints for each in self.estimates], axis=0).mean(axis=1)
        in_depth = np.var([each.depth - each.depth.mean() for each in self.estimates], axis=0)
        return np.sqrt(self._mean("spread") ** 2 + np.column_stack([in_plane, in_depth]))

    def confidence_terms(self) -> Float[np.ndarray, "21 2"]:
        """Of a logistic model: if this is a hand, is the joint within a tenth of its size of the truth?"""
        return np.column_stack([np.ones(21), np.log(self.spread[:, 0] / self.size_px)])

    @cached_property
    def quality(self) -> float:
        return float(self.hand.confidence.mean())

    def towards(self, other: "Detection", share: float) -> "Detection":
        """The hand at that share of the way to the other."""
        names = ("keypoints", "depth", "world", "spread", "visibility", "presence", "left_logit")
        mixed: dict[str, Any] = {
            name: (1 - share) * self._mean(name) + share * other._mean(name) for name in names
        }
        return Detection((Estimate(self.region, **mixed),))

    def _mean(self, name: str) -> np.ndarray:
        first, *others = (getattr(estimate, name) for estimate in self.estimates)
        return np.asarray(sum(others, first) / len(self.estimates) if others else first)
