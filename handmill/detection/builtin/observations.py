"""A hand in one frame, linked to itself in the frames on either side, and the side that they agree on."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from handmill.detection.builtin.landmarks import sigmoid
from handmill.detection.builtin.merging import Detection
from handmill.detection.builtin.patches import Patch
from handmill.detection.protocol import Hand

FORWARDS, BACKWARDS = 1, -1

# Moves are the joints' mean, in hand sizes.
_MAX_LINKED_MOVE = 1.0
# Evidence for the left side is in logits. The network repeats its errors, so a frame gives at most
# `_MAX_EVIDENCE`, and only a share of that if it comes soon after the last or the hand has hardly moved.
_MAX_EVIDENCE, _INDEPENDENT_S, _INDEPENDENT_MOVE, _STILL_SHARE = 3.0, 0.2, 0.4, 0.1
# The evidence that passes along a link falls with the move, which may be a jump to another hand.
_MOVES, _MAX_PASSED = (0.15, 0.6), (12.0, 2.0)
_MISPLACED_EVIDENCE, _DOWNWARDS, _MAX_PAIR_GAP, _PLAIN_TO_SEE = 1.5, 0.3, 8, 0.8


@dataclass(eq=False)
class Observation:
    """`measured_s` is the time of the frame that the network saw.

    `links` has a direction once the hand has been followed that way, with None if it was not found there.
    """

    detection: Detection
    patch: Patch
    timestamp: float
    measured_s: float
    arm_evidence: float = 0
    is_misplaced: bool = False
    links: dict[int, "Observation | None"] = field(default_factory=dict)
    _past_evidence: float = 0
    _max_passed: float = 0
    _time_share: float = 1
    _view_share: float = 1

    def link(self, later: "Observation") -> None:
        self.links[FORWARDS], later.links[BACKWARDS] = later, self
        move = self.move_to(later)
        self._max_passed = float(np.interp(move, _MOVES, _MAX_PASSED))
        later._time_share = min((later.timestamp - self.timestamp) / _INDEPENDENT_S, 1)
        later._view_share = max(move / _INDEPENDENT_MOVE, _STILL_SHARE * later._time_share)

    def move_to(self, other: "Observation") -> float:
        ours, theirs = self.detection, other.detection
        gaps_px = np.linalg.norm(ours.keypoints - theirs.keypoints, axis=1)
        return float(gaps_px.mean()) / max(ours.size_px, theirs.size_px)

    def track(self, direction: int) -> list["Observation"]:
        """This one, and all that it leads to."""
        track = [self]
        while following := track[-1].links.get(direction):
            track.append(following)
        return track

    def release(self) -> Hand:
        """The hand with its track's side. Call it in the order of time, for it hands the past's votes on.

        This is the likeliest path of a hidden Markov model, in which a change of side costs `_MAX_PASSED`.
        """
        evidence = 0.0
        for each in reversed(self.track(FORWARDS)):
            evidence = each._evidence() + _limited(evidence, each._max_passed)
        if later := self.links.get(FORWARDS):
            later._past_evidence = _limited(self._past_evidence + self._evidence(), self._max_passed)
            self.links[FORWARDS] = later.links[BACKWARDS] = None
        left = float(sigmoid(evidence + self._past_evidence))
        return replace(self.detection.hand, is_left=left > 0.5, left_probability=left)

    def _evidence(self) -> float:
        own = side_evidence(self.detection)
        if self.is_misplaced:
            return self.arm_evidence - self._time_share * math.copysign(_MISPLACED_EVIDENCE, own)
        return self.arm_evidence + min(self._view_share, self._time_share) * own


def link_nearest(earlier: list[Observation], later: list[Observation]) -> None:
    """Link the tracks that end in one frame with those that start in a later one, nearest pairs first."""
    ends = [each for each in earlier if not each.links.get(FORWARDS)]
    moves = {(end, start): end.move_to(start) for end in ends for start in later}
    for end, start in sorted(moves, key=moves.__getitem__):
        if moves[end, start] < _MAX_LINKED_MOVE and not (
            end.links.get(FORWARDS) or start.links.get(BACKWARDS)
        ):
            end.link(start)


def side_evidence(detection: Detection) -> float:
    return _limited(
        sum(each.left_logit for each in detection.estimates) / len(detection.estimates), _MAX_EVIDENCE
    )


def mark_misplaced(hands: list[Observation]) -> None:
    """Mark the one of a lone pair whose side is to be doubted.

    The network mistakes a hand that is seen edge-on for its mirror image, and is sure of it. Two hands that
    point downwards side by side most likely belong to someone who faces the camera. A hand that is plain to
    see is believed, for it may be a second person's.
    """
    for each in hands:
        each.is_misplaced = False
    sides = [side_evidence(each.detection) for each in hands]
    if len(hands) == 2 and sides[0] * sides[1] > 0 and hands[0].move_to(hands[1]) < _MAX_PAIR_GAP:
        wrists = np.array([each.detection.keypoints[0] for each in hands])
        pointing = np.array([each.detection.keypoints.mean(axis=0) for each in hands]) - wrists
        if (pointing[:, 1] / (np.linalg.norm(pointing, axis=1) + 1e-9)).mean() > _DOWNWARDS:
            odd = hands[np.argmin(wrists[:, 0] * sides[0])]
            odd.is_misplaced = odd.detection.quality < _PLAIN_TO_SEE


def _limited(evidence: float, limit: float) -> float:
    return max(-limit, min(evidence, limit))
