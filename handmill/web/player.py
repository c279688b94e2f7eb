"""What the sequence player asks of the server."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from pydantic import BaseModel, Field
from starlette.routing import Route

from handmill.collection.downloads import kept_videos
from handmill.errors import SourceError, UsageError
from handmill.hand.arrays import Picture
from handmill.hand.model import HandModel
from handmill.local_paths import recall
from handmill.sharing.footage import Footage
from handmill.sharing.playback import MESH_COLUMNS, Playback, meshes_of
from handmill.storage.ledger import SourceRecord
from handmill.storage.sequences import Sequence
from handmill.web.hands import as_base64, jpeg_address
from handmill.web.library import Library
from handmill.web.server import route

_MOST_LISTED = 300
_PICTURE_PX = 960
_EXTENT_FRAMES = 900


class Finding(BaseModel):
    title: str = Field("", max_length=500)


class OfSource(BaseModel):
    source: str


class Chosen(OfSource):
    shot: int
    person: int


class Frames(Chosen):
    start: int = Field(ge=0)
    size: int = Field(ge=1, le=120)


class Player:
    def __init__(self, library: Library, model: HandModel | None) -> None:
        self._library, self._model = library, model
        self._opened = lru_cache(2)(self._open)

    def routes(self) -> list[Route]:
        return [
            route("/api/motion/sources", self.sources, Finding),
            route("/api/motion/sequences", self.sequences, OfSource),
            route("/api/motion/timeline", self.timeline, Chosen),
            route("/api/motion/frames", self.frames, Frames),
        ]

    def sources(self, finding: Finding) -> dict[str, Any]:
        found = [
            {"id": each.id, "title": each.title or each.id, "sequences": each.sequences}
            for each in self._library.index.sources
            if each.has_sequences and finding.title.casefold() in f"{each.title} {each.id}".casefold()
        ]
        return {"sources": found[:_MOST_LISTED], "more": len(found[_MOST_LISTED:])}

    def sequences(self, wanted: OfSource) -> list[dict[str, Any]]:
        playback = self._playback(wanted.source)[0]
        return [
            {
                "shot": each.shot,
                "person": each.person,
                "times_s": playback.timestamps[[row, row + each.frames - 1]],
            }
            for each, row in zip(playback.sequences, playback.first_rows, strict=True)
        ]

    def timeline(self, chosen: Chosen) -> dict[str, Any]:
        """`extent` is the corners of a box in camera space that holds the hands nearly always."""
        _, footage, sequence, _ = self._sequence(chosen)
        first = sequence.arrays(0, 1, ["width", "height", "K", "focal_origin", "camera"])
        joints = sequence.arrays(0, _EXTENT_FRAMES, ["joints_3d"])["joints_3d"].reshape(-1, 3)
        return {
            **{name: values.tolist()[0] for name, values in first.items()},
            **sequence.arrays(columns=["frame_index", "timestamp", "state"]),
            "extent": np.nanquantile(joints, [0.02, 0.98], axis=0),
            "episodes": [
                {"start": each.rows.start, "stop": each.rows.stop, "text": each.text}
                for each in sequence.episodes()
            ],
            "has_footage": footage is not None,
        }

    def frames(self, wanted: Frames) -> list[dict[str, Any]]:
        playback, footage, sequence, first_row = self._sequence(wanted)
        stop = min(wanted.start + wanted.size, sequence.frames)
        if wanted.start >= stop:
            return []
        arrays = sequence.arrays(wanted.start, stop, [*MESH_COLUMNS, "joints_3d", "uncertainty_mm"])
        meshes = meshes_of(self._model, arrays) if self._model else None
        return [
            {
                "image": _shown(bgr),
                "vertices": None if meshes is None else as_base64(meshes[row].astype("<f4").tobytes()),
            }
            | {"joints": arrays["joints_3d"][row], "uncertainty_mm": arrays["uncertainty_mm"][row]}
            for row, bgr in enumerate(
                playback.pictures(range(first_row + wanted.start, first_row + stop), footage)
            )
        ]

    def _sequence(self, chosen: Chosen) -> tuple[Playback, Footage | None, Sequence, int]:
        playback, footage, _ = self._playback(chosen.source)
        for sequence, row in zip(playback.sequences, playback.first_rows, strict=True):
            if (sequence.shot, sequence.person) == (chosen.shot, chosen.person):
                return playback, footage, sequence, int(row)
        raise UsageError("there is no such sequence; if a run has changed it, reload the page")

    def _playback(self, source_id: str) -> tuple[Playback, Footage | None, TemporaryDirectory]:
        ledger = self._library.index.dataset.ledger
        if not ((source := ledger.get(source_id)) and source.has_sequences):
            raise UsageError(f"the dataset has no sequence of {source_id}")
        return self._opened(source_id, repr(ledger.batch_of(source_id).files))

    def _open(self, source_id: str, _files: str) -> tuple[Playback, Footage | None, TemporaryDirectory]:
        """The folder holds a video that was fetched from S3, for as long as it is in the cache."""
        dataset, scratch = self._library.index.dataset, TemporaryDirectory()
        batch = dataset.ledger.batch_of(source_id)
        source = next(each for each in batch.sources if each.id == source_id)
        kept = kept_videos(dataset.folder).get(source_id)
        path = dataset.folder.as_file(kept, Path(scratch.name)) if kept else recall(source.path_key)
        return (
            Playback.open(dataset.folder, batch, source),
            _unchanged(path, source) if path else None,
            scratch,
        )


def _unchanged(path: Path, source: SourceRecord) -> Footage | None:
    with suppress(SourceError, OSError):
        if (footage := Footage.open(path, False, source.folder_fps)).digest == source.digest:
            return footage
    return None


def _shown(bgr: Picture) -> str:
    scale = min(1, _PICTURE_PX / max(bgr.shape))
    return jpeg_address(
        cv2.imencode(".jpg", cv2.resize(bgr, None, fx=scale, fy=scale), [cv2.IMWRITE_JPEG_QUALITY, 80])[
            1
        ].tobytes()
    )
