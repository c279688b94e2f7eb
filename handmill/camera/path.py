"""A shot's camera in every frame: fixed or moving, and its pose in metres."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
import scipy  # which loads its slow `interpolate` only on first use
from jaxtyping import Bool, Float, Float32
from scipy.spatial.transform import Rotation, RotationSpline

from handmill.camera.scale import metres_per_unit
from handmill.camera.scene import Scene
from handmill.camera.tracks import Tracks
from handmill.camera.views import Packed, tracked_size, windows
from handmill.camera.window import (
    MOSTLY,
    TRIPOD,
    explained_views,
    gain_over_rest,
    has_clear_majority,
    is_still,
    simplest_scene,
)

_MIN_GAIN = 1.0  # less is a tremor or a change of light
_MIN_KNOWN_SHARE = 0.5


@dataclass(frozen=True)
class CameraPath:
    """A pose is NaN where the camera is lost, and its translation alone where only the turn is known."""

    kind: Literal["fixed", "moving", "unknown"]
    world_from_camera: Float32[np.ndarray, "frames 4 4"]


def camera_path(
    packed: Packed,
    K: Float[np.ndarray, "3 3"],
    width: int,
    height: int,
    palms: Float[np.ndarray, "frames hands 3"],
) -> CameraPath:
    """`palms` are the hands in camera space, in metres, and NaN where unseen.

    A lost camera is not found again, so only the longest stretch has poses. The world is its first camera.
    """
    size, times = tracked_size(width, height), np.zeros(len(palms))

    def timed() -> Iterator[tuple[float, bytes | None]]:
        for row, (times[row], content) in enumerate(packed):
            yield times[row], content

    # From each view to the next: the two rows, and the later camera in the earlier one's space.
    rows, steps, has_moved = [np.zeros((0, 2), int)], [np.zeros((0, 4, 4))], False
    for views in windows(timed()):
        tracks, own = Tracks.of(views, size), np.array([view.row for view in views])
        rows.append(np.column_stack([own[:-1], own[1:]]))
        steps.append(step := np.tile(np.eye(4), (len(own) - 1, 1, 1)))
        if is_still(tracks):
            continue
        scene = simplest_scene(tracks, float(K[0, 0]) * size[0] / width)
        if moves := gain_over_rest(tracks, scene) > _MIN_GAIN:
            step[:] = _steps(tracks, scene, palms[own])
        is_known = explained_views(tracks, scene)
        if is_known.mean() > MOSTLY:  # features bridge the few bad views between good ones
            is_known[: np.flatnonzero(is_known)[-1]] = True
        is_known &= has_clear_majority(tracks, scene) if moves else is_known.mean() > _MIN_KNOWN_SHARE
        step[~is_known] = np.nan
        has_moved |= moves and bool(is_known.any())
    poses = _poses(times, np.concatenate(rows), np.concatenate(steps))
    if has_moved:
        return CameraPath("moving", poses)
    is_fixed = np.isfinite(poses[:, 0, 0]).sum() > _MIN_KNOWN_SHARE * len(poses)
    return CameraPath("fixed" if is_fixed else "unknown", poses)


def _steps(tracks: Tracks, scene: Scene, palms: np.ndarray) -> Float[np.ndarray, "steps 4 4"]:
    steps, turns = np.tile(np.eye(4), (len(scene.centres) - 1, 1, 1)), scene.world_from_camera
    steps[:, :3, :3] = turns[:-1].mT @ turns[1:]
    if scene.travel_sigma > TRIPOD:  # or else the camera only turns, which needs no ruler
        moves = np.einsum("nji,nj->ni", turns[:-1], np.diff(scene.centres, axis=0))
        steps[:, :3, 3] = moves * metres_per_unit(tracks, scene, palms)
    return steps


def _longest(linked: Bool[np.ndarray, " steps"], rows: np.ndarray) -> slice:
    """The run of known steps, each starting where the last ended, that covers most frames."""
    runs = np.cumsum(~linked | (rows[:, 0] != np.roll(rows[:, 1], 1)))
    chosen = np.flatnonzero(linked & (runs == np.bincount(runs, linked * np.diff(rows)[:, 0]).argmax()))
    return slice(chosen[0], chosen[-1] + 1)


def _poses(times: np.ndarray, rows: np.ndarray, steps: np.ndarray) -> Float32[np.ndarray, "frames 4 4"]:
    poses = np.full((len(times), 4, 4), np.nan, np.float32)
    if not (is_known := np.isfinite(steps[:, 0, 0])).any():
        return poses
    run = _longest(is_known, rows)
    rows, steps = rows[run], steps[run]
    views, frames = np.append(rows[0, 0], rows[:, 1]), slice(rows[0, 0], rows[-1, 1] + 1)
    turns = np.array([np.eye(3), *accumulate(steps[:, :3, :3], np.matmul)])
    poses[frames, :3, :3] = RotationSpline(times[views], Rotation.from_matrix(turns))(
        times[frames]
    ).as_matrix()
    poses[frames, 3] = 0, 0, 0, 1
    if (is_known := np.isfinite(steps[:, 0, 3])).any():
        run = _longest(is_known, rows)
        moves = np.einsum("nij,nj->ni", turns[run], steps[run, :3, 3])
        views = views[run.start : run.stop + 1]
        frames, centres = slice(views[0], views[-1] + 1), np.vstack([np.zeros(3), moves.cumsum(0)])
        poses[frames, :3, 3] = scipy.interpolate.PchipInterpolator(times[views], centres)(times[frames])
    return poses
