"""`handmill.fit`: hand meshes from 2D keypoints or 3D joints."""

from pathlib import Path

from numpy.typing import ArrayLike

from handmill.errors import UsageError
from handmill.fitting.detectors import PROFILES
from handmill.fitting.hands import read_hands
from handmill.fitting.result import Fit
from handmill.hand.model import HandModel, load_model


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
    from handmill.fitting.batches import fit_hands  # loads Numba

    return fit_hands(
        hands, model, solver, PROFILES[detector if solver == "fast" and not hands.in_3d else None], device
    )
