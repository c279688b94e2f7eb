"""Gives each hand its camera's lens, before the fit. So a new focal length detects nothing again."""

import math
from collections.abc import Iterable
from itertools import chain, groupby

import numpy as np
import pyarrow as pa

from handmill.camera.lens import focal_from_motion
from handmill.hand.camera import default_intrinsics, focal_of_view
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import to_numpy, to_table


class Lenses:
    """The user's focal length, or else the photo's own, or that of the shot's motion, or a guess."""

    def __init__(self, sources: Iterable[SourceRecord], frames: Iterable[pa.Table] = ()) -> None:
        self._sources = {source.id: source for source in sources}
        # Each shot's first frame and focal length, which is NaN where its motion does not show one.
        self._shots: dict[str, list[tuple[int, float]]] = {}
        names = ["source_id", "shot", "frame_index", "timestamp", "features"]
        rows = (
            row for table in frames for row in zip(*table.select(names).to_pydict().values(), strict=True)
        )
        for (source_id, _), shot in groupby(rows, key=lambda row: row[:2]):
            if (source := self._sources.get(source_id)) and source.found and not _given(source):
                first = _, _, first_frame, *_ = next(shot)
                views = ((time_s, features) for *_, time_s, features in chain([first], shot))
                focal_px = focal_from_motion(views, source.width, source.height)
                self._shots.setdefault(source_id, []).append((first_frame, focal_px or math.nan))

    def __call__(self, hands: pa.Table) -> pa.Table:
        K, origins = to_numpy(hands, "K").copy(), np.full(len(hands), "guess", object)
        frames, ids = to_numpy(hands, "frame_index"), hands["source_id"].combine_chunks().dictionary_encode()
        sizes, codes = (
            np.column_stack([to_numpy(hands, "width"), to_numpy(hands, "height")]),
            ids.indices.to_numpy(),
        )
        for code, source_id in enumerate(ids.dictionary.to_pylist()):
            source, rows = self._sources[source_id], np.flatnonzero(codes == code)
            width, height = sizes[rows[0]]
            # Format version 1 guessed a small video's lens as it did a photo's, and its rows keep that.
            is_crop = source.kind == "photo" or (K[rows[0]] == default_intrinsics(width, height)).all()
            K[rows] = default_intrinsics(width, height, may_be_crop=is_crop)
            focal_px, origin = self._focal(source, frames[rows])
            known = np.isfinite(focal_px)
            K[rows[known], 0, 0] = K[rows[known], 1, 1] = focal_px[known]
            origins[rows[known]] = origin
        return to_table(hands.schema, {"K": K, "focal_origin": origins}, base=hands)

    def _focal(self, source: SourceRecord, frames: np.ndarray) -> tuple[np.ndarray, str]:
        if focal_px := _given(source) or source.metadata_focal_px:
            return np.full(len(frames), focal_px), "user" if _given(source) else "metadata"
        starts, focals_px = np.array(self._shots.get(source.id, [(0, math.nan)])).T
        return focals_px[np.searchsorted(starts, frames, "right") - 1], "motion"


def _given(source: SourceRecord) -> float | None:
    return (
        focal_of_view(source.fov_deg, max(source.width, source.height)) if source.fov_deg else source.focal_px
    )
