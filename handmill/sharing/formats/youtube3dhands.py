"""The layout in which Kulon et al. released YouTube 3D Hands, with the labelled frames in place."""

from functools import partial
from typing import get_args

import cv2
import pyarrow as pa

from handmill.media.frame import Frame
from handmill.sharing.formats.json_lists import split_files
from handmill.sharing.frames import frames_by_source
from handmill.sharing.job import Job
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord, Split
from handmill.storage.schema import to_numpy
from handmill.threads import in_parallel

_FILES = "youtube_{}.json"
NAMES = ("youtube", *map(_FILES.format, get_args(Split)))
_QUICK_PNG = (
    *(cv2.IMWRITE_PNG_COMPRESSION, 1),
    *(cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
)


def write(job: Job) -> None:
    with split_files(job.out, _FILES, {}) as lists:
        for source, frames in frames_by_source(job, job.samples()):
            images, annotations = lists[source.split]
            for name, frame, hands in in_parallel(partial(_write_frame, job.out, source), frames):
                image_id = images.add(name=name, width=frame.bgr.shape[1], height=frame.bgr.shape[0])
                meshes = to_numpy(hands, "vertices").astype(float).round(3).tolist()
                for vertices, is_left in zip(meshes, to_numpy(hands, "is_left"), strict=True):
                    annotations.add(vertices=vertices, is_left=int(is_left), image_id=image_id)


def _write_frame(
    out: Folder, source: SourceRecord, labelled: tuple[Frame, pa.Table]
) -> tuple[str, Frame, pa.Table]:
    frame, hands = labelled
    name = f"youtube/{source.id}/video/frames/{frame.index}.png"
    out.write(name, cv2.imencode(".png", frame.bgr, _QUICK_PNG)[1].tobytes(), durable=False)
    return name, frame, hands
