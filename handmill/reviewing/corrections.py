"""Refitting a hand to the joints that a person has placed, and its neighbours in the track with it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from handmill.errors import UsageError
from handmill.filtering.scores import keypoint_scores
from handmill.fitting.api import fit
from handmill.hand.model import HandModel
from handmill.reviewing.spreading import View, spread
from handmill.storage.reviews import CORRECTED, PROPAGATED, Correction, Edit, Pins, Review
from handmill.storage.schema import to_numpy

# A correction spreads no further than either of these, each way.
REACH_S = 1.0
REACH_FRAMES = 15

# Weights in the refit. A joint that nobody touched has 1, and the rest of a moved finger gives way.
_PLACED, _FOLLOWED, _LOOSE = 100.0, 10.0, 0.03
_AGREES = 0.03  # in hand sizes: a joint this near its pin needs no moving
_FINGER = (np.arange(21) - 1) // 4
_FIT_SCORES = ("reprojection_error", "uncertainty_mm", "implausibility")

Row = dict[str, Any]


class _Aim(NamedTuple):
    points: Float[np.ndarray, "21 2"]
    weights: Float[np.ndarray, "21"]
    depth_px: Float[np.ndarray, "21"]


def correct(model: HandModel, track: pa.Table, row: int, edit: Edit, review: Review) -> Review:
    """The review after `edit` has replaced that of one hand. An empty one takes its correction back.

    `track` holds uncorrected rows in time order, up to twice REACH_FRAMES each way. A corrected hand counts
    as accepted. Neighbours that a person has corrected or accepted stay as they are.
    """
    ids = track["sample_id"].to_pylist()
    verdicts, corrections = dict(review.verdicts), dict(review.corrections)
    edits = {at: corrections[name].edit for at, name in enumerate(ids) if name in corrections}
    if edit:
        verdicts[ids[row]] = "accept"
    elif edits.get(row) and verdicts.get(ids[row]) == "accept":
        del verdicts[ids[row]]
    edits = {at: each for at, each in (edits | {row: edit}).items() if each}
    free = [at for at in reach(track, row) if at not in edits and verdicts.get(ids[at]) != "accept"]
    for at in free:
        corrections.pop(ids[at], None)
    wanted = {at: each for at, each in _followed(track, edits).items() if at in free}
    refitted = _refit(model, track, wanted | ({row: edit} if edit else {}), row if edit else None)
    if edit and row not in refitted:
        raise UsageError("no hand fits these joints")
    return Review(verdicts=verdicts, corrections=corrections | {ids[at]: refitted[at] for at in refitted})


def reach(track: pa.Table, row: int) -> list[int]:
    """The rows to which a correction of this one can spread, itself among them."""
    time_s = to_numpy(track, "timestamp")
    rows = range(max(row - REACH_FRAMES, 0), min(row + REACH_FRAMES + 1, len(track)))
    return [at for at in rows if abs(time_s[at] - time_s[row]) < REACH_S * 1.01]


def _followed(track: pa.Table, edits: Mapping[int, Edit]) -> dict[int, Edit]:
    """What the edits ask of each other row, where that differs from its fit. The nearest edit wins."""
    columns = (to_numpy(track, name) for name in ("image", "crop", "joints_2d"))
    views = [View(*each) for each in zip(*columns, strict=True)]
    offers = []
    for row, edit in edits.items():
        near = reach(track, row)
        for path in (range(row, near[-1] + 1), range(row, near[0] - 1, -1)):
            moved = spread(edit.pins, [views[at] for at in path])
            offers += [(abs(at - row), at, next(moved, {}), edit.flipped) for at in path[1:]]
    followed: dict[int, Edit] = {}
    for _, at, pins, flipped in sorted(offers, key=lambda offer: -offer[0]):
        followed[at] = Edit(pins=followed.get(at, Edit()).pins | pins, flipped=flipped)
    return {
        at: each for at, each in followed.items() if each.flipped or _moved(views[at].joints, each.pins).any()
    }


def _moved(joints: Float[np.ndarray, "21 2"], pins: Pins) -> np.ndarray:
    """Which of the 21 joints have a pin away from where they are."""
    gaps = np.linalg.norm(_with_pins(joints, pins) - joints, axis=1)
    return np.asarray(gaps > _AGREES * np.ptp(joints, axis=0).max())


def _with_pins(joints: Float[np.ndarray, "21 2"], pins: Pins) -> Float[np.ndarray, "21 2"]:
    return np.array([pins.get(joint, point) for joint, point in enumerate(joints)])


def _refit(
    model: HandModel, track: pa.Table, edits: Mapping[int, Edit], own: int | None
) -> dict[int, Correction]:
    """The corrections of the rows that can be fitted. The person made the edit of row `own`."""
    if not edits:
        return {}
    hands = track.take(list(edits))
    columns = (to_numpy(hands, name) for name in hands.column_names)
    rows = [dict(zip(hands.column_names, values, strict=True)) for values in zip(*columns, strict=True)]
    aims = [_aim(row, edit, at == own) for row, (at, edit) in zip(rows, edits.items(), strict=True)]
    points, weights, depth_px = map(np.stack, zip(*aims, strict=True))
    is_left = to_numpy(hands, "is_left") ^ [edit.flipped for edit in edits.values()]
    fitted = fit(points, is_left, to_numpy(hands, "K"), weights, depth=depth_px, model=model).columns()
    return {
        at: _correction(rows[number], {name: fitted[name][number] for name in fitted}, edit, at == own)
        for number, (at, edit) in enumerate(edits.items())
        if fitted["valid"][number]
    }


def _aim(hand: Row, edit: Edit, is_own: bool) -> _Aim:
    """The pins and, for the other joints, the earlier fit, so that only what was wrong changes."""
    if hand["valid"] and not edit.flipped:
        z = hand["joints_3d"][:, 2].astype(float)
        points, weights, depth_px = hand["joints_2d"], np.ones(21), (z - z[0]) * hand["K"][0, 0] / z.mean()
    else:
        points, weights, depth_px = hand["keypoints"], hand["confidence"], hand["depth"]
    is_loose = _on_moved_finger(points, edit.pins)
    weights = np.where(is_loose, _LOOSE * weights, weights)
    weights[list(edit.pins)] = _PLACED if is_own else _FOLLOWED
    return _Aim(_with_pins(points, edit.pins), weights, np.where(is_loose, np.nan, depth_px))


def _on_moved_finger(joints: Float[np.ndarray, "21 2"], pins: Pins) -> np.ndarray:
    return np.asarray(np.isin(_FINGER, _FINGER[_moved(joints, pins)]) & (_FINGER >= 0))


def _correction(hand: Row, fitted: Row, edit: Edit, is_own: bool) -> Correction:
    is_loose = _on_moved_finger(hand["joints_2d"], edit.pins)
    keypoints = hand["keypoints"].copy()
    keypoints[is_loose] = fitted["joints_2d"][is_loose]
    confidence = np.where(np.isin(range(21), list(edit.pins)) & is_own, 1, hand["confidence"])
    frame_size = np.array([[hand["width"], hand["height"]]])
    scores = keypoint_scores(confidence[None], fitted["joints_2d"][None], frame_size)
    columns = fitted | {name: values[0] for name, values in scores.items()}
    columns |= {"keypoints": _with_pins(keypoints, edit.pins), "confidence": confidence}
    if not is_own:  # agreeing with its own earlier fit must not get an unseen hand past a filter
        columns |= {name: np.fmax(columns[name], hand[name]) for name in _FIT_SCORES}
    stored = {name: values.tolist() for name, values in columns.items() if name in hand}
    return Correction(
        edit=edit if is_own else Edit(), columns=stored | {"origin": CORRECTED if is_own else PROPAGATED}
    )
