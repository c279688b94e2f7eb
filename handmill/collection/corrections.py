"""Refitting a hand to the joints that a person has placed, and its neighbours in the track with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from handmill.collection.spreading import View, spread
from handmill.errors import UsageError
from handmill.filtering.scores import keypoint_scores
from handmill.fitting.api import fit
from handmill.hand.model import HandModel
from handmill.storage.reviews import Correction, Pins, Review
from handmill.storage.schema import to_numpy

CORRECTED, PROPAGATED = "corrected", "propagated"
# A correction spreads no further than either of these, each way.
REACH_S = 1.0
REACH_FRAMES = 15

# Weights in the refit. A joint that nobody touched has 1, and the rest of a moved finger gives way.
_PLACED, _FOLLOWED, _LOOSE = 40.0, 8.0, 0.03
_AGREES = 0.03  # in hand sizes: a joint this near its pin needs no moving
_FINGER = (np.arange(21) - 1) // 4
_FIT_SCORES = ("reprojection_error", "uncertainty_mm", "implausibility")


def correct(model: HandModel, track: pa.Table, row: int, pins: Pins, review: Review) -> Review:
    """The review after `pins` have replaced those of one hand. No pins take its correction back.

    `track` holds uncorrected rows in time order, up to twice REACH_FRAMES each way. A corrected hand counts
    as accepted. Neighbours that a person has corrected or accepted stay as they are.
    """
    ids = track["sample_id"].to_pylist()
    verdicts, corrections = dict(review.verdicts), dict(review.corrections)
    placed = {at: corrections[each].pins for at, each in enumerate(ids) if each in corrections}
    if placed.get(row) and not pins and verdicts.get(ids[row]) == "accept":
        del verdicts[ids[row]]
    placed = {at: each for at, each in (placed | {row: pins}).items() if each}
    free = [at for at in reach(track, row) if at not in placed and verdicts.get(ids[at]) != "accept"]
    followed = _followed(track, placed)
    for at in free:
        corrections.pop(ids[at], None)
    wanted = {at: followed[at] for at in free if at in followed} | ({row: pins} if pins else {})
    refitted = _refit(model, track, wanted, row if pins else None)
    corrections |= {ids[at]: correction for at, correction in refitted.items()}
    if pins:
        if row not in refitted:
            raise UsageError("no hand fits these joints")
        verdicts[ids[row]] = "accept"
    return Review(verdicts=verdicts, corrections=corrections)


def reach(track: pa.Table, row: int) -> list[int]:
    """The rows to which a correction of this one can spread, itself among them."""
    time_s = to_numpy(track, "timestamp")
    near = (np.abs(time_s - time_s[row]) <= REACH_S + 1e-3) & (
        np.abs(np.arange(len(track)) - row) <= REACH_FRAMES
    )
    return list(map(int, np.flatnonzero(near)))


def _followed(track: pa.Table, placed: Mapping[int, Pins]) -> dict[int, Pins]:
    """The pins that reach each other row and disagree with its fit. For each joint the nearest wins."""
    views = [
        View(*each)
        for each in zip(*(to_numpy(track, name) for name in ("image", "crop", "joints_2d")), strict=True)
    ]
    offers = []
    for row, pins in placed.items():
        near = reach(track, row)
        for path in (range(row, near[-1] + 1), range(row, near[0] - 1, -1)):
            moved = spread(pins, [views[at] for at in path if views[at].jpeg])
            offers += [(abs(at - row), at, each) for at, each in zip(path[1:], moved, strict=False)]
    followed: dict[int, Pins] = {}
    for _, at, pins in sorted(offers, key=lambda offer: -offer[0]):
        followed[at] = followed.get(at, {}) | pins
    return {at: pins for at, pins in followed.items() if _moved(views[at].joints, pins).any()}


def _moved(joints: np.ndarray, pins: Pins) -> np.ndarray:
    """Which of the 21 joints have a pin away from where they are."""
    gaps = np.zeros(21)
    gaps[list(pins)] = np.linalg.norm(joints[list(pins)] - list(pins.values()), axis=1)
    return np.asarray(gaps > _AGREES * np.ptp(joints, axis=0).max())


def _refit(
    model: HandModel, track: pa.Table, wanted: Mapping[int, Pins], own: int | None
) -> dict[int, Correction]:
    """Fit to the pins and, for the other joints, to the earlier fit, so that only what was wrong changes."""
    if not wanted:
        return {}
    hands = track.take(list(wanted))
    valid, confidence = to_numpy(hands, "valid")[:, None], to_numpy(hands, "confidence").copy()
    targets = np.where(valid[..., None], to_numpy(hands, "joints_2d"), to_numpy(hands, "keypoints"))
    weights, keypoints = np.where(valid, 1.0, confidence), to_numpy(hands, "keypoints").copy()
    loose = np.zeros(weights.shape, bool)
    for number, (at, pins) in enumerate(wanted.items()):
        loose[number] = np.isin(_FINGER, _FINGER[_moved(targets[number], pins)])
        weights[number, loose[number]] *= _LOOSE
        pinned = number, list(pins)
        targets[pinned], weights[pinned] = list(pins.values()), _PLACED if at == own else _FOLLOWED
        keypoints[pinned] = targets[pinned]
        if at == own:
            confidence[pinned] = 1
    K, z = to_numpy(hands, "K"), to_numpy(hands, "joints_3d")[..., 2]
    depth_px = (z - z[:, :1]) * K[:, :1, 0] / z.mean(axis=1, keepdims=True)
    depth_px[loose & (_FINGER >= 0)] = np.nan
    fitted = fit(targets, to_numpy(hands, "is_left"), K, weights, depth=depth_px, model=model)

    frame_size = np.column_stack([to_numpy(hands, "width"), to_numpy(hands, "height")])
    columns = fitted.columns() | keypoint_scores(confidence, fitted.joints_2d, frame_size)
    columns |= {"keypoints": np.where((loose & (weights < 1))[..., None], fitted.joints_2d, keypoints)}
    columns |= {"confidence": confidence}
    for name in _FIT_SCORES:  # agreeing with its own earlier fit must not get an unseen hand past a filter
        columns[name] = np.where(
            np.equal(list(wanted), own), columns[name], np.fmax(columns[name], to_numpy(hands, name))
        )
    stored = [name for name in hands.column_names if name in columns]
    return {
        at: _correction({name: columns[name][number].tolist() for name in stored}, pins, at == own)
        for number, (at, pins) in enumerate(wanted.items())
        if fitted.valid[number]
    }


def _correction(columns: dict[str, Any], pins: Pins, is_own: bool) -> Correction:
    if is_own:
        return Correction(pins=pins, columns=columns | {"origin": CORRECTED})
    return Correction(columns=columns | {"origin": PROPAGATED})
