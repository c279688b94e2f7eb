"""Small datasets of the rendered demo clip, and settings for a network that trains in seconds."""

from functools import cache

import numpy as np

from handmill.detection.protocol import Hand
from handmill.detection.tracking import TrackedHand
from handmill.fitting.api import fit
from handmill.hand.model import load_model
from handmill.hand.synthetic import demo_clip
from handmill.media.frame import Frame
from handmill.stages.detect import detection_rows, detection_table
from handmill.stages.fit import with_fit
from handmill.storage.dataset import Dataset
from handmill.storage.ledger import SourceRecord
from handmill.storage.schema import to_numpy
from tests.collecting import add_batch

TINY = {"encoder": "test_resnet", "pretrained": False, "batch_size": 8, "max_steps": 6}


@cache
def clip():
    return demo_clip(load_model())


def build(out, **sources):
    """A source lists frames of the clip, mirrored if it is named left. The first is for training."""
    with Dataset.create_or_edit(out) as dataset:
        for name, indices in sources.items():
            source = SourceRecord(id=name, uri=name, kind="video", found=len(indices))
            rows = [_row(source, index) for index in indices]
            detections = detection_table([row | {"sample_id": f"{name}-{n}"} for n, row in enumerate(rows)])
            fitted = fit(*(to_numpy(detections, column) for column in ("keypoints", "is_left", "K")))
            add_batch(dataset, [source], with_fit(detections, fitted), origin="annotate")
    return str(out)


def _row(source, index):
    bgr, joints = clip().frames[index], clip().joints_2d[index]
    if is_left := source.id.startswith("left"):
        bgr, joints = np.ascontiguousarray(bgr[:, ::-1]), joints * (-1, 1) + (bgr.shape[1] - 1, 0)
    hand = TrackedHand(0, Hand(joints, np.ones(21), is_left))
    return next(detection_rows(source, Frame(index, index / clip().fps, bgr), [hand]))
