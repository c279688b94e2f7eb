"""Works out which compressed frames the decoder needs for the pictures that are wanted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Int64


@dataclass(frozen=True, eq=False)
class Packets:
    """A video's compressed frames in decoding order."""

    pts: Int64[np.ndarray, " packets"]
    is_key: Bool[np.ndarray, " packets"]
    """Decoding can start here, for the frames that are shown from here on."""
    is_reset: Bool[np.ndarray, " packets"]
    """A keyframe that clears the decoder: nothing from here on refers to anything before."""
    is_reference: Bool[np.ndarray, " packets"]
    """Other frames may be predicted from this one."""

    def without_skipping(self) -> Self:
        """The same packets, all needed from a keyframe on."""
        return replace(self, is_reset=np.zeros_like(self.is_key), is_reference=np.ones_like(self.is_key))

    def keyframes(self, pts: Int64[np.ndarray, " frames"]) -> Int64[np.ndarray, " frames"]:
        """For each frame, the `pts` of the last keyframe that is shown no later."""
        keys = np.sort(self.pts[self.is_key])
        return keys[np.maximum(np.searchsorted(keys, pts, side="right") - 1, 0)]

    def needed_for(self, pts: Int64[np.ndarray, " frames"]) -> Bool[np.ndarray, " packets"]:
        """The wanted frames and the references before them, back to a reset or the first's keyframe."""
        is_wanted = np.isin(self.pts, pts)
        wanted = np.flatnonzero(is_wanted)
        next_wanted = wanted[np.minimum(np.searchsorted(wanted, np.arange(len(self.pts))), len(wanted) - 1)]
        resets = np.cumsum(self.is_reset)
        is_needed = is_wanted | (self.is_reference & (resets == resets[next_wanted]))
        is_needed[: np.flatnonzero(self.pts == self.keyframes(pts[:1]))[0]] = False
        # A decoder holds pictures back until later ones arrive. It is stopped once the last is out.
        is_needed[wanted[-1] :] = True
        return is_needed
