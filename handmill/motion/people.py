"""Giving each track of a shot to a person, who has one left hand and one right hand.

The best tracks choose first. Each takes the hand that costs it least, be that a new person's. A cost is a
negative log-likelihood: of the side, of where the person is, and of the jumps to their other tracks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from handmill.hand.hinges import rest_joints
from handmill.hand.model import HandModel
from handmill.motion.bodies import Body
from handmill.motion.observations import LEFT, RIGHT, Observations, hand_length_m

_NEW_PERSON, _SAME_BODY, _OTHER_BODY, _CONTINUES, _JUMPS = 5.0, -3.0, 10.0, -2.0, 4.0
_LEAST_CHANCE = 1e-4  # of a side, unless a person has chosen the other
_MOST_OVERLAP = 0.3  # of a track's frames: a hand that is found twice for a moment
_ELBOWS_APART_M = 0.5
_DEPTH_RATIO_M = 0.7  # what a factor e in distance counts as, since the focal length may be a guess
_SLACK_SIZES, _SPEED_SIZES_S = 0.6, 6.0  # how far a hand gets from where it was last seen
_CONTINUITY_S, _CONTEXT_S = 1.0, 10.0
# A track's weight is its seconds times its confidence. A lighter or fainter one is no second person.
_LEAST_WEIGHT_S, _LEAST_CONFIDENCE = 0.3, 0.3
_SHORTEST_FAINT_S = 0.08  # a faint track that is shorter is taken for no hand


@dataclass
class Person:
    """`hands` index the shot's observations, left and right, in each of its frames. -1 is none."""

    hands: Int[np.ndarray, "2 frames"]
    elbow: Float[np.ndarray, "3"]
    bodies: set[int] = field(default_factory=set)

    @property
    def span(self) -> slice:
        """From the first frame that shows a hand to the last."""
        frames = np.flatnonzero((self.hands >= 0).any(axis=0))
        return slice(frames[0], frames[-1] + 1)


def find_people(
    hands: Observations, time_s: Float[np.ndarray, " frames"], bodies: Sequence[Body]
) -> list[Person]:
    """In the order in which they appear, and from left to right."""
    people: list[Person] = []
    frame_s = np.median(np.diff(time_s)) if len(time_s) > 1 else 1.0
    for rows in sorted(_tracks(hands), key=lambda rows: -hands["confidence"][rows].sum()):
        track = hands[rows]
        is_slight = track["confidence"].sum() * frame_s < _LEAST_WEIGHT_S
        is_faint = track["confidence"].mean() < _LEAST_CONFIDENCE
        if is_faint and len(track) * frame_s < _SHORTEST_FAINT_S:
            continue
        body, sides = _body_of(track), _side_costs(track)
        costs = [
            sides + _costs(each, track, hands, time_s) + _body_cost(each, body, bodies) for each in people
        ]
        chosen, side = divmod(int(np.argmin([*costs, sides + _NEW_PERSON])), 2)
        if chosen == len(people):
            if (is_slight or is_faint) if people else (is_slight and is_faint):
                continue
            people.append(Person(np.full((2, len(time_s)), -1, np.int32), track["elbow"].mean(axis=0)))
        is_free = people[chosen].hands[side, track["frame"]] < 0
        people[chosen].hands[side, track["frame"][is_free]] = rows[is_free]
        people[chosen].bodies |= {body} - {-1}
    return sorted(people, key=lambda person: (person.span.start, person.elbow[0]))


def shape_of(model: HandModel, hands: Observations, length_mm: float | None) -> Float[np.ndarray, "10"]:
    """The betas that a person's hands agree on, changed as little as gives them a known length."""
    betas = np.average(hands["betas"].astype(np.float32), axis=0, weights=hands["confidence"] + 1e-3)
    for _ in range(3 if length_mm else 0):
        lengths_m = length_of(model, betas + np.eye(11, 10, -1) * 0.01)
        slope = (lengths_m[1:] - lengths_m[0]) / 0.01
        betas = betas + slope * ((length_mm or 0) / 1000 - lengths_m[0]) / (slope @ slope)
    return np.asarray(betas, np.float32)


def length_of(model: HandModel, betas: Float[np.ndarray, "*shapes 10"]) -> Float[np.ndarray, "*shapes"]:
    """In metres."""
    rest = rest_joints(model)
    return hand_length_m(rest[:, 0] + np.tensordot(betas, rest[:, 1:], (-1, 1)))


def _tracks(hands: Observations) -> Iterator[Int[np.ndarray, " rows"]]:
    order = np.argsort(hands["track"], kind="stable")
    return filter(len, np.split(order, np.flatnonzero(np.diff(hands["track"][order])) + 1))


def _side_costs(track: Observations) -> Float[np.ndarray, "2"]:
    if (side := track["known_side"].max()) >= 0:
        return np.where(np.array([LEFT, RIGHT]) == side, 0, np.inf)
    left = track["left_probability"].mean()
    return -np.log(np.clip([left, 1 - left], _LEAST_CHANCE, 1))


def _body_of(track: Observations) -> int:
    """The body that the hand is at the end of in most of its frames, or -1."""
    return int(np.bincount(track["body"] + 1).argmax()) - 1


def _body_cost(person: Person, body: int, bodies: Sequence[Body]) -> float:
    if body < 0 or body in person.bodies:
        return _SAME_BODY * (body >= 0)
    return _OTHER_BODY * any(bodies[body].coexists_with(bodies[own]) for own in person.bodies)


def _costs(person: Person, track: Observations, hands: Observations, time_s: np.ndarray) -> np.ndarray:
    """Of the track as the person's left hand, and as their right."""
    frames, costs = track["frame"], np.zeros(2)
    start, stop = np.searchsorted(time_s, time_s[frames[[0, -1]]] + [-_CONTEXT_S, _CONTEXT_S])
    before, after = person.hands[:, start : frames[0]][:, ::-1], person.hands[:, frames[-1] + 1 : stop]
    for side in (LEFT, RIGHT):
        if (person.hands[side, frames] >= 0).mean() > _MOST_OVERLAP:
            costs[side] = np.inf
            continue
        ends = [
            (end, hands[others[others >= 0][0]])
            for end, others in ((track[0], before[side]), (track[-1], after[side]))
            if (others >= 0).any()
        ]
        costs[side] = sum(_continuity_cost(end, other, time_s) for end, other in ends)
        if (is_shared := (partner := person.hands[1 - side, frames]) >= 0).any():
            apart_m = np.median(_apart_m(track["elbow"][is_shared], hands["elbow"][partner[is_shared]]))
        else:
            places = [(end["elbow"], other["elbow"]) for end, other in ends]
            apart_m = min(_apart_m(*pair) for pair in [*places, (track["elbow"].mean(axis=0), person.elbow)])
        costs[side] += (apart_m / _ELBOWS_APART_M) ** 2
    return costs


def _continuity_cost(hand: np.void, other: np.void, time_s: np.ndarray) -> float:
    """Below zero if one continues the other, and above if no hand could have come that far."""
    gap_s = abs(time_s[hand["frame"]] - time_s[other["frame"]])
    sizes = np.linalg.norm(hand["wrist_px"] - other["wrist_px"]) / max(hand["size_px"], other["size_px"])
    cost = min(_CONTINUES + 2 * (sizes / (_SLACK_SIZES + _SPEED_SIZES_S * gap_s)) ** 2, _JUMPS)
    return float(cost * max(1 - gap_s / _CONTINUITY_S, 0))


def _apart_m(a: Float[np.ndarray, "*points 3"], b: Float[np.ndarray, "*points 3"]) -> np.ndarray:
    z_a, z_b = (np.maximum(each[..., 2], 0.3) for each in (a, b))
    return np.asarray(np.hypot(np.linalg.norm((a - b)[..., :2], axis=-1), _DEPTH_RATIO_M * np.log(z_a / z_b)))
