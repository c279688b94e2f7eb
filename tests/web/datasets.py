"""Small datasets of the rendered hand, with its true joints as the detections."""

from functools import cache

import numpy as np
import pyarrow.dataset

from handmill.detection.description import DetectorInfo
from handmill.detection.protocol import Hand
from handmill.detection.tracking import TrackedHand
from handmill.filtering.thresholds import FILTERS
from handmill.hand.model import load_model
from handmill.hand.synthetic import demo_clip
from handmill.media.frame import Frame
from handmill.stages.detect import detection_rows, detection_table
from handmill.stages.filter import Filter
from handmill.stages.fit import FitHands
from handmill.storage.dataset import Dataset
from handmill.storage.folder import Folder
from handmill.storage.ledger import SourceRecord
from tests.collecting import add_batch

HOSTILE = '<img src=x onerror="document.title=1"> **bold** [a](b) </button>'
# Only confidence drops hands, whatever the defaults are.
LENIENT = {each.setting: 0 if each.setting.startswith("min_") else 1e6 for each in FILTERS}
INDEX_TIP = 8


@cache
def clip():
    return demo_clip(load_model())


def detections(source_id, frames, *, is_left=False, confidence=lambda frame: 0.9, hands=None, **facts):
    """A source's record and rows. `hands` turns a frame and its true joints into each track's joints."""
    source = SourceRecord(
        id=source_id, uri=f"videos/{source_id}.mp4", kind="video", frames=len(frames), **facts
    )
    rows = []
    for index in frames:
        bgr, joints = clip().frames[index], clip().joints_2d[index]
        if is_left:
            bgr, joints = np.ascontiguousarray(bgr[:, ::-1]), joints * (-1, 1) + (bgr.shape[1] - 1, 0)
        tracked = [
            TrackedHand(track, Hand(points, np.full(21, confidence(index)), is_left, visibility=np.ones(21)))
            for track, points in enumerate(hands(index, joints) if hands else [joints])
        ]
        rows += detection_rows(source, Frame(index, index / clip().fps, bgr), tracked)
    source.found = len(rows)
    return source, rows


def add(out, *sources, origin="collect", change=lambda table: table, model=None, **thresholds):
    """Commit the sources as one batch, in place of any earlier rows of theirs."""
    thresholds = LENIENT | {"min_confidence": 0.5} | thresholds
    stage = Filter(thresholds=thresholds, max_per_video=500) if origin == "collect" else Filter()
    records, rows = [source for source, _ in sources], [row for _, own in sources for row in own]
    made = {"detector": DetectorInfo(name="true"), "stages": [(fit := FitHands(model=model)).provenance]}
    with Dataset.create_or_edit(out, load_model(model), origin) as dataset:
        dataset.update(settings=thresholds)
        hands = change(fit(detection_table(rows))) if rows else None
        add_batch(dataset, records, hands, origin=origin, filtered_with=stage.provenance, **made)
    return out


def bent(joints):
    """The joints with the index finger's end in the wrong place."""
    wrong = joints.copy()
    wrong[INDEX_TIP] = joints[INDEX_TIP - 1] + 0.3 * (joints[17] - joints[5])
    return wrong


def samples(out):
    """The shards' rows by their id."""
    folder = Folder.at(out)
    table = pyarrow.dataset.dataset(folder.path("samples"), filesystem=folder.filesystem).to_table()
    return {row["sample_id"]: row for row in table.to_pylist()}


def standard(out):
    """103 hands in two batches. `wave` has 73 right hands, whose confidence rises: 10 fail, and 10 more
    lie below 0.6. `mirror` has 20 left hands, and `bent` 10 with a wrong finger."""
    add(
        out, detections("wave", range(73), confidence=lambda frame: min(0.405 + frame / 100, 1), title="Wave")
    )
    mirror = detections("mirror", range(20), is_left=True, title=HOSTILE, uploader=HOSTILE, licence=HOSTILE)
    return add(
        out, mirror, detections("bent", range(10), hands=lambda _, joints: [bent(joints)], title="Bent")
    )
