"""Following bodies through a shot, and telling which of them each hand belongs to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from handmill.motion.observations import Observations

Arms = Float[np.ndarray, "frames 2 3 2"]
"""Left and right; shoulder, elbow and wrist; pixels. NaN where a joint is not seen."""

_LEAST_CONFIDENCE = 0.5
_LONGEST_LOST_S, _LONGEST_BRIDGE_S = 2.0, 0.6
_FARTHEST_MOVE = 0.5  # of the shoulders' middle between two detections, in the size of the arms together
_FARTHEST_WRIST = 1.0  # from a hand's own, in hand sizes


@dataclass(frozen=True)
class Body:
    time_s: Float[np.ndarray, " detections"]
    arms: Arms

    def arms_at(self, time_s: Float[np.ndarray, " frames"]) -> Arms:
        """Interpolated between detections that lie close together, and held for a moment beyond them."""
        after = np.searchsorted(self.time_s, time_s).clip(max=len(self.time_s) - 1)
        before = np.maximum(after - 1, 0)
        since_s, step_s = time_s - self.time_s[before], self.time_s[after] - self.time_s[before]
        share = (since_s / np.maximum(step_s, 1e-9)).clip(0, 1)[:, None, None, None]
        between = (1 - share) * self.arms[before] + share * self.arms[after]
        is_bridged = (since_s >= 0) & (since_s <= step_s) & (step_s <= _LONGEST_BRIDGE_S)
        nearest = np.where(since_s > step_s / 2, after, before)
        is_near = np.abs(time_s - self.time_s[nearest]) <= _LONGEST_BRIDGE_S / 4
        held = np.where(is_near[:, None, None, None], self.arms[nearest], np.nan)
        return np.where(is_bridged[:, None, None, None] & np.isfinite(between), between, held)

    def coexists_with(self, other: "Body") -> bool:
        shared_s = min(self.time_s[-1], other.time_s[-1]) - max(self.time_s[0], other.time_s[0])
        return bool(shared_s > 0)


def follow_bodies(detections: Iterable[tuple[float, Float[np.ndarray, "bodies 6 3"]]]) -> list[Body]:
    """`detections` are a time and the bodies seen then, as the table of frames has them."""
    tracks: list[tuple[list[float], bytearray]] = []
    latest: dict[int, np.ndarray] = {}
    for time_s, seen in detections:
        seen = seen[np.isfinite(seen[:, :2]).all(axis=(1, 2))]
        latest = {at: body for at, body in latest.items() if time_s - tracks[at][0][-1] <= _LONGEST_LOST_S}
        continued = _continued(latest, seen)
        for number, body in enumerate(seen):
            if (at := continued.get(number, len(tracks))) == len(tracks):
                tracks.append(([], bytearray()))
            latest[at] = body
            tracks[at][0].append(time_s)
            tracks[at][1].extend(body.astype(np.float32).tobytes())
    return [Body(np.array(times), _arms(np.frombuffer(joints, np.float32))) for times, joints in tracks]


def owners(
    bodies: Sequence[Body], hands: Observations, time_s: Float[np.ndarray, " hands"]
) -> Int[np.ndarray, " hands"]:
    """The body whose wrist is nearest to each hand's, or -1. The hands are in order of time."""
    owner, nearest = np.full(len(hands), -1), np.full(len(hands), _FARTHEST_WRIST)
    for number, body in enumerate(bodies):
        first, last = np.searchsorted(time_s, body.time_s[[0, -1]] + [-_LONGEST_BRIDGE_S, _LONGEST_BRIDGE_S])
        for rows in np.array_split(np.arange(first, last), (last - first) // 4096 + 1):
            gaps_px = body.arms_at(time_s[rows])[:, :, 2] - hands["wrist_px"][rows, None]
            gaps = np.fmin.reduce(np.linalg.norm(gaps_px, axis=-1), axis=1) / hands["size_px"][rows]
            is_nearer = gaps < nearest[rows]
            owner[rows[is_nearer]], nearest[rows[is_nearer]] = number, gaps[is_nearer]
    return owner


def arms_of(bodies: Iterable[Body], time_s: Float[np.ndarray, " frames"]) -> Arms:
    """The arms of one person, whose body may have been lost and found again."""
    arms = np.full((len(time_s), 2, 3, 2), np.nan, np.float32)
    for body in bodies:
        if (
            body.time_s[0] - _LONGEST_BRIDGE_S < time_s[-1]
            and time_s[0] < body.time_s[-1] + _LONGEST_BRIDGE_S
        ):
            arms = np.where(np.isnan(arms), body.arms_at(time_s), arms)
    return arms


def _continued(latest: dict[int, np.ndarray], seen: np.ndarray) -> dict[int, int]:
    """The track that each of the bodies continues, if any."""
    if not latest or not len(seen):
        return {}
    before, tracks = np.array(list(latest.values()))[..., :2], list(latest)
    moves_px = seen[:, None, :2, :2].mean(axis=2) - before[:, :2].mean(axis=1)
    sizes_px = (np.fmax.reduce(before, axis=1) - np.fmin.reduce(before, axis=1)).max(axis=1)
    moves = np.minimum(np.linalg.norm(moves_px, axis=-1) / np.maximum(sizes_px, 1), _FARTHEST_MOVE)
    pairs = zip(*linear_sum_assignment(moves), strict=True)
    return {body: tracks[track] for body, track in pairs if moves[body, track] < _FARTHEST_MOVE}


def _arms(values: np.ndarray) -> Arms:
    joints = values.reshape(-1, 3, 2, 3).swapaxes(1, 2)
    return np.where(joints[..., 2:] >= _LEAST_CONFIDENCE, joints[..., :2], np.nan)
