"""The last stage: each hand's reason to be dropped, if it has one."""

from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from handmill.filtering.coverage import pose_features, select_covering
from handmill.filtering.thresholds import OVER_CAP, judge
from handmill.stages import versions
from handmill.stages.stage import Stage
from handmill.storage.schema import REASON, SCORES, to_numpy
from handmill.storage.tables import runs_of


class Filter(Stage):
    """It takes whole sources. Without settings it drops only the hands that have no fit."""

    version = versions.FILTER
    columns = REASON
    thresholds: dict[str, float] = Field(default_factory=dict)
    max_per_video: int | None = None
    selection: Literal["coverage", "random"] = "coverage"
    seed: int = 0

    def __call__(self, hands: pa.Table) -> pa.Table:
        reasons = judge({name: to_numpy(hands, name) for name in (*SCORES, "valid")}, self.thresholds)
        joints = to_numpy(hands, "joints_3d")
        for source_id, start, stop in runs_of(hands, "source_id"):
            passing = start + np.flatnonzero(~reasons[start:stop].astype(bool))
            if self.max_per_video and len(passing) > self.max_per_video:
                chosen = self._select(source_id, joints[passing], self.max_per_video)
                reasons[np.delete(passing, chosen)] = OVER_CAP
        return self.with_columns(hands, reason=reasons)

    def _select(self, source_id: str, joints: np.ndarray, count: int) -> np.ndarray:
        if self.selection == "coverage":
            return select_covering(pose_features(joints), count)
        return np.random.default_rng([self.seed, *source_id.encode()]).choice(len(joints), count, False)
