"""Judges the hands of the pipeline benchmark's two sides by one rule, since its footage has no labels."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

APPEARANCE_FRAMES, _STEP_FRAMES = 10, 6
# In hand sizes: between joints in one frame, and between centres in one sampled frame and the next.
_SAME_HAND, _SAME_PLACE = 0.25, 0.5

Hands = dict[tuple[str, int], list[dict]]
"""Rows as in pipeline_peer.py, by video and sampled frame."""


def by_tick(rows: list[dict]) -> Hands:
    hands: Hands = defaultdict(list)
    for row in rows:
        hands[row["video"], row["frame"] // _STEP_FRAMES].append(row)
    return hands


def is_among(hand: dict, others: list[dict]) -> bool:
    return any(_is_same(hand, other) for other in others)


def disputed(own: Hands, other: Hands) -> list[dict]:
    return [hand for key, hands in own.items() for hand in hands if not is_among(hand, other.get(key, []))]


def real(own: Hands, other: Hands, reviewed: Hands) -> Hands:
    """Those that the other side or the review found too, each once."""
    return {
        key: [
            hand
            for row, hand in enumerate(hands)
            if is_among(hand, other.get(key, []) + reviewed.get(key, [])) and not is_among(hand, hands[:row])
        ]
        for key, hands in own.items()
    }


def appearances(hands: Hands) -> Iterator[Hands]:
    """Each stretch of two seconds or more in which one hand can be followed from tick to tick."""
    left = {key: list(each) for key, each in hands.items()}
    for video, first in sorted(left):
        while left[video, first]:
            track, tick = {(video, first): [hand := left[video, first].pop()]}, first + 1
            while near := [each for each in left.get((video, tick), []) if _is_same(hand, each)]:
                left[video, tick].remove(hand := near[0])
                track[video, tick], tick = [hand], tick + 1
            if len(track) >= APPEARANCE_FRAMES:
                yield track


def missed(own: Hands, others_real: Hands) -> list[Hands]:
    """The other side's appearances of which this side has no hand at all."""
    return [track for track in appearances(others_real) if len(disputed(track, own)) == len(track)]


def _is_same(hand: dict, other: dict) -> bool:
    points = np.array(hand["keypoints"])
    gaps = (points - other["keypoints"]) / np.ptp(points, axis=0).max()
    if hand["frame"] == other["frame"]:
        return bool(np.linalg.norm(gaps, axis=1).mean() < _SAME_HAND)
    return bool(np.linalg.norm(gaps.mean(axis=0)) < _SAME_PLACE)
