"""Which joint a keypoint's name means, in the spellings of MediaPipe, mmpose, MANO and anatomy."""

import re
from collections import defaultdict
from collections.abc import Sequence

from handmill.errors import UsageError

Side = bool | None  # whether it is a left hand, if that is said

_SIDES = {"left": True, "l": True, "lefthand": True, "right": False, "r": False, "righthand": False}
_WRIST = {"wrist", "root", "carpus"}
_FINGERS = {
    **{"thumb": 0, "index": 1, "forefinger": 1, "fore": 1, "pointer": 1, "middle": 2, "ring": 3},
    **{"little": 4, "pinky": 4, "pinkie": 4, "small": 4},
}
# From the palm outwards. Conventions disagree on the thumb's words, but not on their order.
_PARTS = {
    **{"cmc": -1, "metacarpal": -1, "base": -0.5, "root": -0.5, "mcp": 0, "knuckle": 0, "proximal": 0},
    **{"pip": 1, "second": 1, "intermediate": 1, "middle": 1, "ip": 1, "dip": 2, "end": 2, "distal": 2},
    **{"joint": 1},
}
_TIP = 99


def side_in(text: str) -> Side:
    sides = {_SIDES[word] for word in _words(text) if word in _SIDES}
    return sides.pop() if len(sides) == 1 else None


def joints_named(names: Sequence[str]) -> dict[Side, dict[int, int]]:
    """For each hand among the names, the place of each of its joints. Other names, as of a body, are left."""
    numbers = [
        re.fullmatch(r"(?:kpt?|keypoint|point|joint|p|j)?[\W_]*(\d{1,3})", each.lower()) for each in names
    ]
    if all(numbers):
        return {None: _numbered([int(each[1]) for each in numbers if each])}
    hands: dict[Side, dict[int, int]] = defaultdict(dict)
    fingers = defaultdict(list)
    for place, name in enumerate(names):
        words = [word for word in _words(name) if word not in _SIDES]
        if finger := next((word for word in words if word in _FINGERS), None):
            words.remove(finger)
            fingers[side_in(name), _FINGERS[finger]].append((_rank(words, name), place))
        elif _WRIST.intersection(words):
            hands[side_in(name)][0] = place
    for (side, number), ranked in fingers.items():
        steps = _steps([rank for rank, _ in sorted(ranked)], number, [names[place] for _, place in ranked])
        hands[side] |= {
            1 + 4 * number + step: each[1]
            for step, each in zip(steps, sorted(ranked), strict=True)
            if step >= 0
        }
    return {side: joints for side, joints in hands.items() if len(joints) > 1}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d{1,9}", name)]


def _numbered(numbers: list[int]) -> dict[int, int]:
    """CVAT numbers a skeleton's points from 1. The order is taken to be OpenPose's."""
    joints = {number - min(numbers): place for place, number in enumerate(numbers)}
    return joints if sorted(joints) == list(range(len(numbers))) == list(range(21)) else {}


def _rank(words: list[str], name: str) -> float:
    words = [word for word in words if word not in ("finger", "hand", "phalanx")]
    if not words or "tip" in words or "fingertip" in words:
        return _TIP
    if digits := [word for word in words if word.isdigit()]:
        return int(digits[-1]) - 1
    if part := next((word for word in words if word in _PARTS), None):
        return _PARTS[part]
    raise UsageError(
        f"the keypoint {name!r} does not say which joint it is: use mcp, pip, dip, tip or 1 to 4"
    )


def _steps(ranks: list[float], finger: int, names: list[str]) -> list[int]:
    """How far along its finger each is, from 0 to 3. Of more than four, the first are within the palm."""
    if len(set(ranks)) < len(ranks):
        raise UsageError(f"two of the keypoints {', '.join(names)} are the same joint")
    if len(ranks) >= 4:
        return list(range(4 - len(ranks), 4))
    if finger == 0 and ranks != [_TIP]:
        raise UsageError(f"the thumb needs four keypoints or just its tip, not {', '.join(names)}")
    return [min(round(rank), 3) for rank in ranks]
