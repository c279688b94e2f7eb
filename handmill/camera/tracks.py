"""The features of one window of views, as a table of observations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from handmill.camera.views import View, precision

_DRIFT_PX = 50  # a feature that is followed this far drifts by as much as its noise

Pixels = Float[np.ndarray, "observations 2"]


@dataclass(frozen=True)
class Tracks:
    """Each observation of a feature after its first. Pixels are measured from the principal point."""

    timestamps: Float[np.ndarray, " views"]
    first_view: Int[np.ndarray, " features"]
    first_xy: Float[np.ndarray, "features 2"]
    view: Int[np.ndarray, " observations"]
    feature: Int[np.ndarray, " observations"]
    xy: Pixels
    precision: Float[np.ndarray, "observations 2 2"]

    @classmethod
    def of(cls, views: list[View], size: tuple[int, int]) -> "Tracks":
        seen = np.concatenate([view.features for view in views])
        view = np.repeat(np.arange(len(views)), [len(view.features) for view in views])
        _, first, feature = np.unique(seen["id"], return_index=True, return_inverse=True)
        xy, later = seen["xy"] - (np.array(size) - 1) / 2, view > view[first][feature]
        times = np.array([view.timestamp for view in views])
        drift = np.hypot(1, np.hypot(*(xy - xy[first][feature]).T) / _DRIFT_PX)
        weights = precision(seen) / drift[:, None, None]
        return cls(times, view[first], xy[first], view[later], feature[later], xy[later], weights[later])

    def only(self, kept: np.ndarray) -> "Tracks":
        """With these observations alone."""
        return replace(
            self, **{name: getattr(self, name)[kept] for name in ("view", "feature", "xy", "precision")}
        )

    def errors_px(self, predicted: Pixels) -> Pixels:
        """Across and along each feature's edge, weighted by its precision."""
        return np.einsum("nij,nj->ni", self.precision, predicted - self.xy)

    @cached_property
    def errors_at_rest_px(self) -> Pixels:
        """Those of a camera that does not move."""
        return self.errors_px(self.first_xy[self.feature])
