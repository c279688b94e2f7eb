"""One NumPy file for each person in each shot. docs/motion.md lists its arrays."""

from itertools import chain
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from handmill.sharing.job import Job
from handmill.storage.schema import SEQUENCES, to_numpy
from handmill.storage.sequences import Sequence

NAMES = ("sequences",)
_ONCE = ("source_id", "shot", "person", "betas", "width", "height", "K", "focal_origin", "camera")
_EACH_FRAME = [name for name in SEQUENCES.names if name not in (*_ONCE, "sample_id")]


def write(job: Job) -> None:
    """The long arrays are streamed into the archive, and nothing in it needs pickle."""
    for sequence in job.sequences():
        with (
            job.out.writing(f"sequences/{sequence.name}.npz", durable=False) as stream,
            ZipFile(stream, "w") as archive,
            sequence.opened() as rows,
        ):
            for name, value in _short_arrays(sequence).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, np.asarray(value), allow_pickle=False)
            for name in _EACH_FRAME:
                first = next(pieces := (to_numpy(table, name) for table in rows.tables([name])))
                header = {"descr": first.dtype.str, "fortran_order": False}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(
                        member, header | {"shape": (sequence.frames, *first.shape[1:])}
                    )
                    member.writelines(piece.tobytes() for piece in chain([first], pieces))


def _short_arrays(sequence: Sequence) -> dict[str, Any]:
    source, texts, episodes = sequence.source, sequence.texts().to_pydict(), sequence.episodes()
    return {name: values[0] for name, values in sequence.arrays(0, 1, _ONCE).items()} | {
        "source_uri": source.uri,
        "split": source.split or "",
        "fps": source.fps,
        "episode_frames": np.array([(each.rows.start, each.rows.stop) for each in episodes], int).reshape(
            -1, 2
        ),
        "episode_text": np.array([each.text for each in episodes], str),
        "text": np.array(texts["text"], str),
        "text_kind": np.array(texts["kind"], str),
        "text_language": np.array([each or "" for each in texts["language"]], str),
        "text_times": np.column_stack([texts["start_s"], texts["end_s"]]),
    }
