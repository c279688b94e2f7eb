"""How sequences are scored against the labelled footage. A sequence is the arrays of one `npz` file."""

import json
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

import harness
import numpy as np
from labels_sets import Columns, Source, compare

from handmill.hand.metrics import mpjpe, pa_mpjpe
from handmill.hand.rotations import align_rigidly
from handmill.local_paths import key_of
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import SourceRecord

Arrays = Mapping[str, np.ndarray]
# The smoothing was tuned on these clips of `egodex`, and on no other.
TUNED_ON = ("add_remove_lid_0.mp4", "insert_remove_2.mp4")


def cameras(name: str) -> dict[str, dict]:
    return json.loads((harness.data() / "truth" / name / "cameras.json").read_text())


def record_at(dataset: Dataset, path: Path) -> SourceRecord:
    """Two sets have files of one name."""
    return next(source for source in dataset.ledger if source.path_key == key_of(path.resolve()))


def as_hands(sequences: Sequence[Sequence[Arrays]]) -> Columns:
    """One row for each hand that is not absent, from each source's sequences."""
    pieces = []
    for source, own in enumerate(sequences):
        for number, arrays in enumerate(own):
            frames, sides = np.nonzero(arrays["state"])
            pieces.append(
                {name: arrays[name][frames, sides] for name in ("joints_2d", "joints_3d", "state")}
                | {"source": np.full(len(frames), source), "sequence": np.full(len(frames), number)}
                | {"frame_index": arrays["frame_index"][frames], "is_left": sides == 0}
            )
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def accuracy(name: str, sources: list[Source], hands: Columns) -> dict[str, float]:
    """The acceleration error is each joint's, in camera space, over three consecutive labelled frames."""
    hands = compare(name, sources, hands)
    rows = np.flatnonzero(hands["counts"] & hands["side_right"])
    true_mm = np.array([label.joints_mm for label in hands["label"][rows]])
    errors_mm = 1000 * hands["joints_3d"][rows] - true_mm
    ratios = np.nanmean(true_mm[..., 2] / (true_mm + errors_mm)[..., 2], axis=1)
    scales = np.array([np.median(ratios[hands["source"][rows] == each]) for each in range(len(sources))])
    scaled_mm = scales[hands["source"][rows], None, None] * (true_mm + errors_mm) - true_mm
    places = zip(*(hands[key][rows] for key in ("source", "is_left", "frame_index")), strict=True)
    errors_at = dict(zip(places, errors_mm, strict=True))
    second_differences = [
        errors_at[source, side, frame - 1] - 2 * error + errors_at[source, side, frame + 1]
        for (source, side, frame), error in errors_at.items()
        if {(source, side, frame - 1), (source, side, frame + 1)} <= errors_at.keys()
    ]
    labels = sum(label.counts for source in sources for label in source.labels)
    return {
        "present_and_right_%": 100 * float((hands["counts"] & hands["right"]).sum()) / labels,
        "acceleration_error_mm": float(np.nanmean(np.linalg.norm(second_differences, axis=-1))),
        "PA-MPJPE_mm": float(np.nanmean(hands["error_mm"][hands["counts"]])),
        "camera_space_mm": float(np.nanmean(np.linalg.norm(errors_mm, axis=-1))),
        "at_each_clip's_own_scale_mm": float(np.nanmean(np.linalg.norm(scaled_mm, axis=-1))),
    }


def disagreement(views: Sequence[Arrays]) -> dict[str, float]:
    """Between each two views of one hand: its poses, and its whole motion under one rigid alignment."""
    poses_mm, motion_mm = [], []
    for a, b in combinations(map(_main_hand, views), 2):
        shared = sorted(a.keys() & b.keys())
        first, second = (1000 * np.array([view[frame] for frame in shared], float) for view in (a, b))
        poses_mm.append(pa_mpjpe(first, second).mean())
        first, second = first.reshape(-1, 3), second.reshape(-1, 3)
        rotation, shift = align_rigidly(first, second, np.ones(len(first)))
        motion_mm.append(mpjpe(first @ rotation.T + shift, second))
    return {"views_apart_in_pose_mm": float(np.mean(poses_mm)), "in_motion_mm": float(np.mean(motion_mm))}


def _main_hand(arrays: Arrays) -> dict[int, np.ndarray]:
    side = np.count_nonzero(arrays["state"], axis=0).argmax()
    is_present = arrays["state"][:, side] > 0
    return dict(
        zip(arrays["frame_index"][is_present].tolist(), arrays["joints_3d"][is_present, side], strict=True)
    )
