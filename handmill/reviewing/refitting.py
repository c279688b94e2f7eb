"""Refitting hands to the joints that a person has placed, or that were followed from a neighbour."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float

from handmill.filtering.scores import keypoint_scores
from handmill.hand.model import HandModel
from handmill.storage.reviews import CORRECTED, PROPAGATED, Pins
from handmill.storage.schema import to_numpy

# Weights in the refit. A joint that nobody touched has 1, and the rest of a moved finger gives way.
_PLACED, _FOLLOWED, _LOOSE = 100.0, 10.0, 0.03
_AGREES = 0.03  # in hand sizes: a joint this near its pin needs no moving
_FINGER = (np.arange(21) - 1) // 4
_FIT_SCORES = ("reprojection_error", "uncertainty_mm", "implausibility")

Row = dict[str, Any]


class Wish(NamedTuple):
    """All that is asked of a hand. If it `is_own`, a person corrected this very hand, and `placed` joints."""

    pins: Pins
    placed: list[int]
    flipped: bool
    is_own: bool


class _Aim(NamedTuple):
    points: Float[np.ndarray, "21 2"]
    weights: Float[np.ndarray, "21"]
    depth_px: Float[np.ndarray, "21"]


def refit(model: HandModel, track: pa.Table, wishes: Mapping[int, Wish]) -> dict[int, Row]:
    """The new columns of the rows that can be fitted."""
    from handmill.fitting.api import fit  # slow to import, and browsing does without it

    if not wishes:
        return {}
    hands = track.take(list(wishes))
    columns = (to_numpy(hands, name) for name in hands.column_names)
    rows = [dict(zip(hands.column_names, values, strict=True)) for values in zip(*columns, strict=True)]
    points, weights, depth_px = map(np.stack, zip(*map(_aim, rows, wishes.values()), strict=True))
    is_left = to_numpy(hands, "is_left") ^ [wish.flipped for wish in wishes.values()]
    fitted = fit(points, is_left, to_numpy(hands, "K"), weights, depth=depth_px, model=model).columns()
    return {
        at: _columns(rows[number], {name: fitted[name][number] for name in fitted}, wish)
        for number, (at, wish) in enumerate(wishes.items())
        if fitted["valid"][number]
    }


def moved_joints(joints: Float[np.ndarray, "21 2"], pins: Pins) -> Bool[np.ndarray, "21"]:
    """Which joints have a pin away from where they are."""
    gaps = np.linalg.norm(_with_pins(joints, pins) - joints, axis=1)
    return np.asarray(gaps > _AGREES * np.ptp(joints, axis=0).max())


def _with_pins(joints: Float[np.ndarray, "21 2"], pins: Pins) -> Float[np.ndarray, "21 2"]:
    return np.array([pins.get(joint, point) for joint, point in enumerate(joints)])


def _aim(hand: Row, wish: Wish) -> _Aim:
    """The pins and, for the other joints, the earlier fit, so that only what was wrong changes."""
    if hand["valid"] and not wish.flipped:
        z = hand["joints_3d"][:, 2].astype(float)
        points, weights, depth_px = hand["joints_2d"], np.ones(21), (z - z[0]) * hand["K"][0, 0] / z.mean()
    else:
        points, weights, depth_px = hand["keypoints"], hand["confidence"], hand["depth"]
    is_loose = _on_moved_finger(points, wish.pins)
    weights = np.where(is_loose, _LOOSE * weights, weights)
    weights[list(wish.pins)] = _FOLLOWED
    weights[wish.placed] = _PLACED
    return _Aim(_with_pins(points, wish.pins), weights, np.where(is_loose, np.nan, depth_px))


def _on_moved_finger(joints: Float[np.ndarray, "21 2"], pins: Pins) -> np.ndarray:
    return np.asarray(np.isin(_FINGER, _FINGER[moved_joints(joints, pins)]) & (_FINGER >= 0))


def _columns(hand: Row, fitted: Row, wish: Wish) -> Row:
    is_loose = _on_moved_finger(hand["joints_2d"], wish.pins)
    keypoints = hand["keypoints"].copy()
    keypoints[is_loose] = fitted["joints_2d"][is_loose]
    confidence = np.where(np.isin(range(21), wish.placed), 1, hand["confidence"])
    frame_size = np.array([[hand["width"], hand["height"]]])
    scores = keypoint_scores(confidence[None], fitted["joints_2d"][None], frame_size)
    columns = fitted | {name: values[0] for name, values in scores.items()}
    columns |= {"keypoints": _with_pins(keypoints, wish.pins), "confidence": confidence}
    if not wish.is_own:  # agreeing with its own earlier fit must not get an unseen hand past a filter
        columns |= {name: np.fmax(columns[name], hand[name]) for name in _FIT_SCORES}
    stored = {name: values.tolist() for name, values in columns.items() if name in hand}
    return stored | {"origin": CORRECTED if wish.is_own else PROPAGATED}
