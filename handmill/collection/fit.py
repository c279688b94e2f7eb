"""From tables of detections to tables of fitted, scored hands."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from handmill.collection.extract import TRACKS_A_PART
from handmill.detection.description import DetectorInfo
from handmill.filtering.scores import keypoint_scores
from handmill.fitting.api import Fit, fit
from handmill.hand.model import HandModel
from handmill.settings import Solver
from handmill.storage.schema import HANDS, to_numpy, to_table

BATCH_HANDS = 4000


def fit_detections(
    detections: Iterable[pa.Table],
    model: HandModel,
    solver: Solver,
    detector: DetectorInfo,
    device: str = "cpu",
) -> Iterator[pa.Table]:
    """Fit about 4,000 hands at a time, over as many sources as that takes, without splitting a track."""
    for table in _whole_tracks(detections):
        yield hands_table(table, fit_table(table, model, solver, detector, device))


def fit_table(
    table: pa.Table, model: HandModel, solver: Solver, detector: DetectorInfo, device: str = "cpu"
) -> Fit:
    hints = {name: to_numpy(table, name) for name in ("confidence", "timestamp", "depth", "world")}
    tracks = np.column_stack([_source_numbers(table), to_numpy(table, "track_id")])
    return fit(
        to_numpy(table, "keypoints"),
        is_left=to_numpy(table, "detected_left"),
        K=to_numpy(table, "K"),
        track_id=np.unique(tracks, axis=0, return_inverse=True)[1].ravel(),
        detector=detector.calibration,
        solver=solver,
        model=model,
        device=device,
        **hints,
    )


def hands_table(detections: pa.Table, fitted: Fit) -> pa.Table:
    """The detections with their fit and its scores."""
    frame_size = np.column_stack([to_numpy(detections, "width"), to_numpy(detections, "height")])
    scores = keypoint_scores(to_numpy(detections, "confidence"), fitted.joints_2d, frame_size)
    columns: dict[str, Any] = fitted.columns() | scores
    return to_table(HANDS, columns, base=detections)


def _source_numbers(table: pa.Table) -> np.ndarray:
    return np.asarray(table["source_id"].combine_chunks().dictionary_encode().indices)


def _whole_tracks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting = None
    for table in tables:
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        if len(waiting) > BATCH_HANDS:
            parts = np.stack([_source_numbers(waiting), to_numpy(waiting, "track_id") // TRACKS_A_PART])
            if len(starts := np.flatnonzero(np.diff(parts).any(axis=0)) + 1):
                yield waiting.slice(0, starts[-1])
                waiting = waiting.slice(starts[-1])
    if waiting:
        yield waiting
