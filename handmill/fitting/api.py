"""`handmill.fit`: hand meshes from 2D keypoints or 3D joints."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from handmill.errors import UsageError
from handmill.fitting.detectors import PROFILES
from handmill.fitting.hands import Hands, can_be_fitted, cleaned, read_hands
from handmill.fitting.result import Fit, blank_invalid, described, unfilled
from handmill.hand.model import HandModel, load_model

BATCH = 4000


def fit(
    keypoints: ArrayLike | None = None,
    is_left: ArrayLike | None = None,
    K: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    solver: str = "fast",
    *,
    image_size: ArrayLike | None = None,
    joints_3d: ArrayLike | None = None,
    track_id: ArrayLike | None = None,
    timestamp: ArrayLike | None = None,
    depth: ArrayLike | None = None,
    world: ArrayLike | None = None,
    detector: str | None = None,
    model: HandModel | Path | str | None = None,
    device: str = "cpu",
) -> Fit:
    """Fit."""
    if solver not in ("fast", "paper"):
        raise UsageError(f"solver must be 'fast' or 'paper', not {solver!r}")
    if detector not in PROFILES:
        raise UsageError(f"detector must be 'builtin', 'openpose' or None, not {detector!r}")
    optional = {"confidence": confidence, "track_id": track_id, "timestamp": timestamp}
    hands = read_hands(keypoints, joints_3d, is_left, K, image_size, depth=depth, world=world, **optional)
    model = model if isinstance(model, HandModel) else load_model(None if model is None else Path(model))
    result = unfilled(hands.is_left)
    fill = partial(_fill, result, hands, model, solver, detector, device)
    batches = [np.arange(start, min(start + 256, len(hands))) for start in range(0, len(hands), 256)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, batches))
    blank_invalid(result)
    return result


def _fill(result, hands, model, solver, detector, device, rows):
    from handmill.fitting.fast import fit_fast

    with np.errstate(all="ignore"):
        hands = cleaned(hands[rows])
        usable = can_be_fitted(hands)
        hands, rows = hands[usable], rows[usable]
        if not len(rows):
            return
        part = described(model, hands, *fit_fast(model, hands, PROFILES[detector], device))
    for name, column in result.columns().items():
        column[rows] = getattr(part, name)
