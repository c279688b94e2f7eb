"""A hand in one frame, linked to itself in the frames on either side, and the side that they agree on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from handmill.detection.builtin.merging import Detection
from handmill.detection.builtin.patches import Patch
from handmill.detection.protocol import Hand

FORWARDS, BACKWARDS = 1, -1

# Evidence for the left side is in logits. A frame gives at most `_MAX_EVIDENCE`, and frames that are closer
# than `_INDEPENDENT_S` share that.
_MAX_EVIDENCE, _INDEPENDENT_S = 3.0, 0.2
# The evidence that passes along a link falls with the joints' move, in hand sizes: it may be to another hand.
_MOVES, _MAX_PASSED = (0.15, 0.6), (12.0, 2.0)


@dataclass(eq=False)
class Observation:
    """`measured_s` is the time of the frame that the network saw. `arm_evidence` is the body's, for the side.

    `links` has a direction once the hand has been followed that way, with None if it was not found there.
    """

    detection: Detection
    patch: Patch
    timestamp: float
    measured_s: float
    arm_evidence: float = 0
    links: dict[int, "Observation | None"] = field(default_factory=dict)
    _past_evidence: float = 0

    def link(self, direction: int, other: "Observation") -> None:
        self.links[direction], other.links[-direction] = other, self

    def move_to(self, other: "Observation") -> float:
        """The joints' mean distance, in hand sizes."""
        ours, theirs = self.detection, other.detection
        gaps_px = np.linalg.norm(ours.keypoints - theirs.keypoints, axis=1)
        return float(gaps_px.mean()) / max(ours.size_px, theirs.size_px)

    def release(self) -> Hand:
        """The hand with its track's side. Call it in the order of time, for it hands the past's votes on.

        This is the likeliest path of a hidden Markov model, in which a change of side costs `_MAX_PASSED`.
        """
        evidence = self._past_evidence + self._evidence()
        if following := self.links.get(FORWARDS):
            future = 0.0
            for earlier, later in reversed(list(self._future_links())):
                future = earlier._passed(later, future + later._evidence())
            following._past_evidence = self._passed(following, evidence)
            following.links[BACKWARDS] = None
            evidence += future
        return replace(
            self.detection.hand, is_left=evidence > 0, left_probability=1 / (1 + math.exp(-evidence))
        )

    def _future_links(self) -> Iterator[tuple["Observation", "Observation"]]:
        earlier = self
        while later := earlier.links.get(FORWARDS):
            yield earlier, later
            earlier = later

    def _evidence(self) -> float:
        steps_s = [abs(other.timestamp - self.timestamp) for other in self.links.values() if other]
        share = min([_INDEPENDENT_S, *steps_s]) / _INDEPENDENT_S
        return share * side_evidence(self.detection) + self.arm_evidence

    def _passed(self, later: "Observation", evidence: float) -> float:
        limit = float(np.interp(self.move_to(later), _MOVES, _MAX_PASSED))
        return max(-limit, min(evidence, limit))


def side_evidence(detection: Detection) -> float:
    left_logit = sum(estimate.left_logit for estimate in detection.estimates) / len(detection.estimates)
    return max(-_MAX_EVIDENCE, min(left_logit, _MAX_EVIDENCE))
