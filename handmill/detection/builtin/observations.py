"""A hand in one frame, linked to itself in the frames on either side, and the side that they agree on."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from handmill.detection.builtin.landmarks import sigmoid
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
    _max_passed: float = 0
    _share: float = 1

    def link(self, direction: int, other: "Observation") -> None:
        self.links[direction], other.links[-direction] = other, self
        earlier = self if direction == FORWARDS else other
        earlier._max_passed = float(np.interp(self.move_to(other), _MOVES, _MAX_PASSED))
        for each in (self, other):
            each._share = min(abs(other.timestamp - self.timestamp) / _INDEPENDENT_S, 1)

    def move_to(self, other: "Observation") -> float:
        """The joints' mean distance, in hand sizes."""
        ours, theirs = self.detection, other.detection
        gaps_px = np.linalg.norm(ours.keypoints - theirs.keypoints, axis=1)
        return float(gaps_px.mean()) / max(ours.size_px, theirs.size_px)

    def release(self) -> Hand:
        """The hand with its track's side. Call it in the order of time, for it hands the past's votes on.

        This is the likeliest path of a hidden Markov model, in which a change of side costs `_MAX_PASSED`.
        """
        track = [self]
        while later := track[-1].links.get(FORWARDS):
            track.append(later)
        evidence = 0.0
        for each in reversed(track):
            evidence = each._evidence() + each._passed(evidence)
        if following := self.links.get(FORWARDS):
            following._past_evidence = self._passed(self._past_evidence + self._evidence())
            following.links[BACKWARDS] = None
        left = float(sigmoid(evidence + self._past_evidence))
        return replace(self.detection.hand, is_left=left > 0.5, left_probability=left)

    def _evidence(self) -> float:
        return self._share * self._own_evidence + self.arm_evidence

    @cached_property
    def _own_evidence(self) -> float:
        return side_evidence(self.detection)

    def _passed(self, evidence: float) -> float:
        return max(-self._max_passed, min(evidence, self._max_passed))


def side_evidence(detection: Detection) -> float:
    left_logit = sum(estimate.left_logit for estimate in detection.estimates) / len(detection.estimates)
    return max(-_MAX_EVIDENCE, min(left_logit, _MAX_EVIDENCE))
