"""The last stage: each hand's reason to be dropped, if it has one."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from handmill.filtering.coverage import pose_features, select_covering
from handmill.filtering.thresholds import OVER_CAP, judge
from handmill.stages import versions
from handmill.stages.stage import Resource, Stage
from handmill.storage.schema import REASON, SCORES, to_numpy
from handmill.storage.tables import runs_of

Joints = Callable[[np.ndarray], np.ndarray]
_CANDIDATES = 20_000


class Filter(Stage):
    """It takes whole sources. Without settings it drops only the hands that have no fit.

    Of a source with `every_frame`, whose neighbours are alike, evenly spaced hands compete under the cap.
    """

    version = versions.FILTER
    columns = REASON
    thresholds: dict[str, float] = Field(default_factory=dict)
    max_per_video: int | None = None
    selection: Literal["coverage", "random"] = "coverage"
    seed: int = 0
    every_frame: Resource[bool] = False

    def __call__(self, hands: pa.Table) -> pa.Table:
        return self.judged(hands, to_numpy(hands, "joints_3d").__getitem__)

    def judged(self, hands: pa.Table, joints_of: Joints) -> pa.Table:
        """The same for a table without joints: `joints_of` fetches those of the rows that need them."""
        reasons = judge({name: to_numpy(hands, name) for name in (*SCORES, "valid")}, self.thresholds)
        for source_id, start, stop in runs_of(hands, "source_id"):
            passing = start + np.flatnonzero(~reasons[start:stop].astype(bool))
            if self.max_per_video and len(passing) > self.max_per_video:
                reasons[passing] = OVER_CAP
                reasons[self._select(source_id, passing, joints_of, self.max_per_video)] = None
        return self.with_columns(hands, reason=reasons)

    def _select(self, source_id: str, rows: np.ndarray, joints_of: Joints, count: int) -> np.ndarray:
        if self.selection == "random":
            return rows[
                np.random.default_rng([self.seed, *source_id.encode()]).choice(len(rows), count, False)
            ]
        if self.every_frame and len(rows) > (most := max(_CANDIDATES, 2 * count)):
            rows = rows[np.linspace(0, len(rows) - 1, most).astype(int)]
        return rows[select_covering(pose_features(joints_of(rows)), count)]
