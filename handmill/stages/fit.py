"""From detections to fitted, scored hands."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from handmill.detection.description import UNCALIBRATED, Calibration
from handmill.filtering.scores import keypoint_scores
from handmill.fitting.api import Fit, fit
from handmill.settings import Solver
from handmill.stages import versions
from handmill.stages.stage import Resource, Stage
from handmill.storage.schema import FITTED, extended, to_numpy, to_table

HINTS = ("confidence", "timestamp", "depth", "world", "spread", "visibility", "left_probability")


class FitHands(Stage):
    version = versions.FIT
    columns = FITTED
    solver: Solver = "fast"
    calibration: Resource[Calibration] = UNCALIBRATED
    model: Resource[Path | None] = None
    device: Resource[str] = "cpu"

    @property
    def name(self) -> str:
        return "fit"

    def __call__(self, hands: pa.Table) -> pa.Table:
        return with_fit(hands, self.solve(hands))

    def solve(self, hands: pa.Table) -> Fit:
        hints = {name: to_numpy(hands, name) for name in HINTS}
        sources = hands["source_id"].combine_chunks().dictionary_encode().indices
        tracks = np.column_stack([sources, to_numpy(hands, "track_id")])
        return fit(
            to_numpy(hands, "keypoints"),
            is_left=to_numpy(hands, "detected_left"),
            K=to_numpy(hands, "K"),
            track_id=np.unique(tracks, axis=0, return_inverse=True)[1].ravel(),
            detector=self.calibration,
            solver=self.solver,
            model=self.model,
            device=self.device,
            **hints,
        )


def with_fit(detections: pa.Table, fitted: Fit) -> pa.Table:
    """The detections with their fit and its scores."""
    frame_size = np.column_stack([to_numpy(detections, "width"), to_numpy(detections, "height")])
    scores = keypoint_scores(to_numpy(detections, "confidence"), fitted.joints_2d, frame_size)
    return to_table(extended(detections.schema, FITTED), fitted.columns() | scores, base=detections)
