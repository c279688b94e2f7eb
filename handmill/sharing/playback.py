"""One source's sequences as they are played: the pictures of its frames, and the meshes in them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat

import cv2
import numpy as np
from jaxtyping import Float32, Int64

from handmill.errors import SourceError
from handmill.hand.arrays import Picture
from handmill.hand.model import HandModel
from handmill.hand.skinning import pose_hand
from handmill.sharing.footage import Footage
from handmill.sharing.frames import crops_in_place
from handmill.sharing.shards import rows_of_source
from handmill.storage.folder import Folder
from handmill.storage.ledger import Batch, Kind, SourceRecord
from handmill.storage.schema import to_numpy
from handmill.storage.sequences import Sequence, list_sequences
from handmill.storage.tables import open_rows

MESH_COLUMNS = ["state", "global_orient", "hand_pose", "translation", "betas"]


@dataclass(frozen=True)
class Playback:
    """A `row` counts the frames that were looked at, which have `indices` and `timestamps` in the source.

    `first_rows` are where the sequences start, and `hand_rows` where each frame's hands do in their file.
    """

    folder: Folder
    batch: Batch
    source: SourceRecord
    sequences: list[Sequence]
    indices: Int64[np.ndarray, " frames"]
    timestamps: np.ndarray
    first_rows: Int64[np.ndarray, " sequences"]
    hand_rows: Int64[np.ndarray, " frames+1"]

    @classmethod
    def open(cls, folder: Folder, batch: Batch, source: SourceRecord) -> "Playback":
        def column(kind: Kind, name: str) -> tuple[int, np.ndarray]:
            if not (own := rows_of_source(folder, batch, kind, source)):
                return 0, np.empty(0)  # a source that was restored without samples has no hands
            with open_rows(folder, batch.file(kind)) as rows:
                return own.start, to_numpy(rows[own.start : own.stop].table([name]), name)

        sequences = list(list_sequences(folder, [batch.model_copy(update={"sources": [source]})]))
        # A restored dataset knows only the frames that are in a sequence.
        timed: Kind = "frames" if "frames" in batch.files else "sequences"
        indices, rows = np.unique(column(timed, "frame_index")[1], return_index=True)
        timestamps = column(timed, "timestamp")[1][rows]
        firsts = [each.arrays(0, 1, ["frame_index"])["frame_index"][0] for each in sequences]
        first_hand, frame_of_hand = column("hands", "frame_index")
        hand_rows = first_hand + np.searchsorted(frame_of_hand, np.append(indices, indices[-1] + 1))
        return cls(
            folder, batch, source, sequences, indices, timestamps, np.searchsorted(indices, firsts), hand_rows
        )

    def pictures(
        self,
        rows: range,
        footage: Footage | None,
        delay_s: float = 0,
        on_error: Callable[[SourceError], None] = lambda _: None,
    ) -> Iterator[Picture]:
        """The footage's, where it has them at these times plus `delay_s`; else the hands' crops on black."""
        done = 0
        try:
            for bgr in (
                footage.pictures_at(self.timestamps[rows.start : rows.stop] + delay_s) if footage else ()
            ):
                yield bgr
                done += 1
        except SourceError as error:
            on_error(error.with_traceback(None))
        size = (footage.width, footage.height) if footage else (self.source.width, self.source.height)
        yield from self._from_crops(rows[done:], size)

    def _from_crops(self, rows: range, size: tuple[int, int]) -> Iterator[Picture]:
        if self.hand_rows[0] == self.hand_rows[-1]:
            yield from repeat(np.zeros((*size[::-1], 3), np.uint8), len(rows))
            return
        with open_rows(self.folder, self.batch.file("hands")) as stored:
            for row in rows:
                hands = stored[self.hand_rows[row] : self.hand_rows[row + 1]].table(["image", "crop"])
                bgr = crops_in_place(hands, self.source.width, self.source.height)
                yield bgr if bgr.shape[1::-1] == size else cv2.resize(bgr, size)


def meshes_of(model: HandModel, arrays: Mapping[str, np.ndarray]) -> Float32[np.ndarray, "frames 2 778 3"]:
    """In camera space, and NaN where a hand is absent. `arrays` are a sequence's `MESH_COLUMNS`."""
    frame, side = present = np.nonzero(arrays["state"])
    orient, pose, translation = (arrays[name][present] for name in MESH_COLUMNS[1:4])
    meshes = np.full((*arrays["state"].shape, *model.v_template.shape), np.nan, np.float32)
    if len(frame):
        meshes[present] = pose_hand(
            model, orient, pose, arrays["betas"][frame], translation, side == 0
        ).vertices
    return meshes
