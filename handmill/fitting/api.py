"""`handmill.fit`: hand meshes from 2D keypoints or 3D joints."""

from pathlib import Path

from numpy.typing import ArrayLike

from handmill.detection.catalogue import CALIBRATIONS
from handmill.detection.description import UNCALIBRATED, Calibration
from handmill.errors import UsageError
from handmill.fitting.hands import read_hands
from handmill.fitting.result import Fit
from handmill.hand.model import HandModel, as_model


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
    spread: ArrayLike | None = None,
    visibility: ArrayLike | None = None,
    left_probability: ArrayLike | None = None,
    detector: str | Calibration | None = None,
    model: HandModel | Path | str | None = None,
    device: str = "cpu",
) -> Fit:
    """Fit the hand model to N hands. A hand that cannot be fitted comes back with `valid` false.

    Joints are in OpenPose order. Every argument of N rows also takes one row for all hands. A hand's or a
    track's result does not depend on what else is in the call.

    Args:
        keypoints: (N, 21, 2) pixels. A joint that is NaN is missing.
        is_left: (N,) booleans.
        K: (N, 3, 3) intrinsics.
        confidence: (N, 21) weights, usually up to 1; 0 marks a missing joint, and 100 one that must hold.
        solver: "fast", or "paper" for the method of Kulon et al.
        image_size: (N, 2) width and height, from which `K` is guessed if it is not given.
        joints_3d: (N, 21, 3) metres, to fit to in place of `keypoints`. They need no camera.
        track_id: (N,) integers. Rows with one id get one shape and one side; a negative id is no track.
        timestamp: (N,) seconds, with which a track also moves smoothly.
        depth: (N, 21), the detector's guess of each joint's distance behind the wrist, in pixels.
        world: (N, 21, 3), its guess of the joints along the frame's axes. NaN rows mean no guess.
        spread: (N, 21, 2), its standard deviation of each joint in pixels: along an axis of the frame,
            then in depth. Where it is NaN, the detector's usual noise applies.
        visibility: (N, 21), its chance that each joint shows, for the detector's error model.
        left_probability: (N,), its chance of a left hand. Doubt about the side raises `uncertainty_mm`.
        detector: "builtin", "openpose" or a `Calibration`, to allow for where that detector puts its points.
        model: the path of MANO or a loaded model; by default the open hand.
        device: "cpu", "cuda" or "cuda:N".

    Raises:
        UsageError: if an argument has the wrong shape or an unknown value.
    """
    if solver not in ("fast", "paper"):
        raise UsageError(f"solver must be 'fast' or 'paper', not {solver!r}")
    calibration = detector if isinstance(detector, Calibration) else CALIBRATIONS.get(detector)
    if calibration is None:
        raise UsageError(f"detector must be 'builtin', 'openpose', a Calibration or None, not {detector!r}")
    optional = {"confidence": confidence, "track_id": track_id, "timestamp": timestamp}
    optional |= {"depth": depth, "world": world, "spread": spread}
    optional |= {"visibility": visibility, "left_probability": left_probability}
    hands = read_hands(keypoints, joints_3d, is_left, K, image_size, **optional)
    model = as_model(model)
    from handmill.fitting.batches import fit_hands  # loads Numba

    if hands.in_3d or (solver == "paper" and not calibration.error_model):
        calibration = UNCALIBRATED
    elif solver == "paper":  # it knows no offsets, but its hands are filtered by the same expected error
        calibration = calibration.model_copy(update={"offset_m": UNCALIBRATED.offset_m})
    return fit_hands(hands, model, solver, calibration, device)
