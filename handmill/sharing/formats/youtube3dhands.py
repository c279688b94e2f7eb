"""The layout in which Kulon et al. released YouTube 3D Hands, with the labelled frames in place."""

from collections.abc import Iterable
from typing import get_args

import cv2

from handmill.sharing.formats.json_lists import split_files
from handmill.sharing.frames import Frames
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord, Split
from handmill.storage.schema import to_numpy

_FILES = "youtube_{}.json"
NAMES = ("youtube", *map(_FILES.format, get_args(Split)))


def write(sources: Iterable[tuple[SourceRecord, Frames]], out: Folder) -> None:
    with split_files(out, _FILES, {}) as lists:
        for source, frames in sources:
            images, annotations = lists[source.split]
            for frame, hands in frames:
                name = f"youtube/{source.id}/video/frames/{frame.index}.png"
                out.write(name, cv2.imencode(".png", frame.bgr)[1].tobytes(), durable=False)
                image_id = images.add(name=name, width=frame.bgr.shape[1], height=frame.bgr.shape[0])
                meshes = to_numpy(hands, "vertices").astype(float).round(3).tolist()
                for vertices, is_left in zip(meshes, to_numpy(hands, "is_left"), strict=True):
                    annotations.add(vertices=vertices, is_left=int(is_left), image_id=image_id)
