"""The statistics by which LeRobot normalises a feature, in bounded memory."""

from typing import Any

import numpy as np
from jaxtyping import Float

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_ROWS = 8192


class Statistics:
    """Of all rows so far. The quantiles are those of an even sample, once there are many."""

    def __init__(self, width: int) -> None:
        self._count, self._stride = 0, 1
        self._low, self._high = np.full(width, np.inf), np.full(width, -np.inf)
        self._mean, self._squares = np.zeros(width), np.zeros(width)
        self._sample = np.empty((0, width), np.float32)

    def add(self, rows: Float[np.ndarray, "rows width"]) -> "Statistics":
        self._sample = np.vstack(
            [self._sample, rows[-self._count % self._stride :: self._stride]], dtype="f4"
        )
        while len(self._sample) > _MOST_ROWS:
            self._sample, self._stride = self._sample[::2], 2 * self._stride
        share = len(rows) / (self._count + len(rows))
        shift = rows.mean(axis=0, dtype=float) - self._mean
        self._squares += len(rows) * rows.var(axis=0, dtype=float) + self._count * share * shift**2
        self._mean += share * shift
        self._low, self._high = (
            np.minimum(self._low, rows.min(axis=0)),
            np.maximum(self._high, rows.max(axis=0)),
        )
        self._count += len(rows)
        return self

    def summary(self, frames: int, shape: tuple[int, ...]) -> dict[str, Any]:
        quantiles = np.quantile(self._sample.astype(float), list(_QUANTILES.values()), axis=0)
        values = {"min": self._low, "max": self._high, "mean": self._mean}
        values |= {"std": np.sqrt(self._squares / self._count)} | dict(
            zip(_QUANTILES, quantiles, strict=True)
        )
        return {name: each.reshape(shape).tolist() for name, each in values.items()} | {"count": [frames]}
