"""A sequence for the formats that play it: at a steady rate, in pieces, and with its wrists as poses."""

from collections.abc import Iterator
from collections.abc import Sequence as Names
from typing import Any

import numpy as np
from jaxtyping import Float, Int64
from scipy.spatial.transform import Rotation

from handmill.hand.rotations import mirrored_rotations
from handmill.sharing.footage import nearest
from handmill.storage.schema import to_numpy
from handmill.storage.sequences import Sequence
from handmill.storage.tables import Span

SIDES = ("left", "right")
_PIECE_FRAMES = 1024

Rows = Int64[np.ndarray, " frames"]


def times_of(sequence: Sequence) -> Float[np.ndarray, " frames"]:
    return sequence.arrays(columns=["timestamp"])["timestamp"]


def steady_fps(time_s: np.ndarray, source_fps: float) -> float:
    """The rate at which so many frames last so long: the source's own, if that will do."""
    steps, length_s = len(time_s) - 1, float(time_s[-1] - time_s[0])
    return source_fps if round(length_s * source_fps) == steps or not length_s else steps / length_s


def rows_at_rate(time_s: np.ndarray, fps: float) -> Rows:
    """The nearest row to each tick of a steady clock, from the first time to the last."""
    return nearest(time_s, time_s[0] + np.arange(round((time_s[-1] - time_s[0]) * fps) + 1) / fps)


def arrays_at(span: Span, rows: Rows, columns: Names[str]) -> dict[str, np.ndarray]:
    """The columns at ascending rows, which may repeat."""
    table = span[rows[0] : rows[-1] + 1].table(columns)
    return {name: to_numpy(table, name)[rows - rows[0]] for name in columns}


def pieces_at(span: Span, rows: Rows, columns: Names[str]) -> Iterator[dict[str, np.ndarray]]:
    """Like `arrays_at`, in pieces of a bounded length."""
    for start in range(0, len(rows), _PIECE_FRAMES):
        yield arrays_at(span, rows[start : start + _PIECE_FRAMES], columns)


def own_rotations(stored: Float[np.ndarray, "*frames values"], side: int) -> np.ndarray:
    """A left hand's stored rotations are those of its mirror image. These are its own."""
    rotations = stored.astype(float)
    return mirrored_rotations(rotations) if SIDES[side] == "left" else rotations


def camera_from_hand(global_orient: Float[np.ndarray, "frames 3"], side: int) -> Rotation:
    """A proper rotation on either side. A left hand at rest is the model mirrored in x."""
    return Rotation.from_rotvec(own_rotations(global_orient, side))


def description(sequence: Sequence) -> dict[str, Any]:
    """Where a sequence is from and what is said in it, for JSON. Times are the source's."""
    source, episodes = sequence.source, sequence.episodes()
    first = sequence.arrays(0, 1, ["frame_index", "timestamp", "K", "focal_origin", "camera"])
    first = {name: values.tolist()[0] for name, values in first.items()}
    return {
        "source_id": source.id,
        "source_uri": source.uri,
        "title": source.title,
        "split": source.split,
        "shot": sequence.shot,
        "person": sequence.person,
        "start_frame": first.pop("frame_index"),
        "start_s": first.pop("timestamp"),
        **first,
        "episodes": [{"start_s": each.start_s, "end_s": each.end_s, "text": each.text} for each in episodes],
        "texts": sequence.texts().drop_columns("source_id").to_pylist(),
    }
