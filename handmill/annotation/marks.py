"""What a person says about a frame, as constraints on its joints."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from jaxtyping import Bool, Float
from pydantic import BaseModel, ConfigDict, Field

from handmill.annotation.crop import MM_PER_PX, Crop, sample
from handmill.annotation.descent import Rows, make_rows
from handmill.annotation.rig import JOINTS, Posed
from handmill.hand.camera import project
from handmill.hand.skeleton import JOINT_NAMES, PARENTS

# A visible joint lies between these depths behind the surface.
LEAST_DEPTH_MM = np.array([8, 7, 6, 4, -1, *[6, 4, 3, -1] * 4])
MOST_DEPTH_MM = np.array([32, 28, 20, 15, 8, *[22, 15, 13, 8] * 4])
ORDER_MARGIN_MM = 10

_SIGMA_MM, _HIDDEN_SIGMA_MM, _DEPTH_SIGMA_MM = 1.2, 3.0, 1.5
_KNEE = 4
_CONTRADICTION_MM = 9
_ALL = np.arange(JOINTS)

Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]


class Mark(BaseModel):
    """`pixel` is in the frame. `order` is against the parent joint. None leaves a matter to the solver."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pixel: tuple[Coordinate, Coordinate] | None = None
    visible: bool | None = None
    order: Literal["nearer", "farther"] | None = None


class Marks(BaseModel):
    """Until they are `confirmed`, marks are a draft, which is kept but not solved from."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    joints: Annotated[tuple[Mark, ...], Field(min_length=JOINTS, max_length=JOINTS)] = (Mark(),) * JOINTS
    confirmed: bool = False


@dataclass(frozen=True)
class Contradiction:
    joint: int
    message: str


class MarkTerm:
    """Reprojection, the depth range of visible joints, hidden joints behind the surface, and depth order."""

    def __init__(self, marks: Marks, crop: Crop) -> None:
        self._crop = crop
        self.is_placed = np.array([mark.pixel is not None for mark in marks.joints])
        self.is_visible = np.array([mark.visible is True for mark in marks.joints])
        self.is_hidden = np.array([mark.visible is False for mark in marks.joints])
        self.pixels = crop.to_crop(np.array([mark.pixel or (0, 0) for mark in marks.joints], float))
        self._order = np.array([{"nearer": -1, None: 0, "farther": 1}[mark.order] for mark in marks.joints])
        self._order[0] = 0
        self._rays = (self.pixels - crop.K[:2, 2]) / crop.K.diagonal()[:2]
        self._trust = self.is_placed / np.where(self.is_hidden, _HIDDEN_SIGMA_MM, _SIGMA_MM)
        slopes = np.concatenate([np.c_[np.tile(np.eye(2)[axis], (JOINTS, 1)), -self._rays[:, axis]] for axis in (0, 1)])
        self._across = slopes * np.tile(self._trust, 2)[:, None]

    def __call__(self, posed: Posed) -> Rows:
        off_ray, off_range, off_order = self._violations_mm(posed.joints)
        # A row moves one point, so the order has two, which each hold the other end still.
        ordered = np.flatnonzero(off_order)
        points = np.r_[_ALL, _ALL, _ALL, ordered, PARENTS[ordered]]
        in_depth = np.r_[off_range, off_order[ordered] / 2**0.5, -off_order[ordered] / 2**0.5]
        slopes = np.vstack([self._across, np.outer(in_depth != 0, [0, 0, 1 / _DEPTH_SIGMA_MM])])
        return make_rows(points, slopes, np.r_[(off_ray.T * self._trust).ravel(), in_depth / _DEPTH_SIGMA_MM], _KNEE)

    def contradictions(self, joints: Float[np.ndarray, "21 3"]) -> list[Contradiction]:
        """The marks that the solved joints could not meet, worst first, and at most one for each joint."""
        off_ray, off_range, off_order = self._violations_mm(joints)
        off_hand = sample(self._crop.outside_px, self._seen_at(joints)) * MM_PER_PX
        causes = {
            "is marked off the hand": 2 * off_hand * self.is_placed,
            "cannot be {order} than the {parent}, given the other marks": np.abs(off_order) - ORDER_MARGIN_MM / 2,
            "is marked visible, but the surface there is too near: is it hidden?": off_range,
            "is marked visible, but the surface there is too far": -off_range * self.is_visible,
            "is marked hidden, but nothing lies in front of it": -off_range * self.is_hidden,
            "is out of reach of the bones, given the other marks": np.hypot(*off_ray.T) * self._trust * _SIGMA_MM,
        }
        sizes = np.array(list(causes.values()))
        found = []
        for joint in np.argsort(-sizes.max(axis=0)):
            if (over := sizes[:, joint] > _CONTRADICTION_MM).any():
                order = "nearer" if self._order[joint] < 0 else "farther"
                cause = list(causes)[over.argmax()].format(order=order, parent=JOINT_NAMES[PARENTS[joint]])
                found.append(Contradiction(int(joint), f"The {JOINT_NAMES[joint]} {cause}"))
        return found

    def _seen_at(self, joints: np.ndarray) -> np.ndarray:
        return self.pixels if self.is_placed.all() else np.where(
            self.is_placed[:, None], self.pixels, project(joints, self._crop.K)
        )

    def _violations_mm(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z, pixels = joints[:, 2], self._seen_at(joints)
        surface = self._crop.surface_at(pixels)
        on_hand = np.isfinite(surface)
        too_near = np.minimum(z - np.minimum(surface, sample(self._crop.nearest, pixels)) - LEAST_DEPTH_MM, 0)
        too_far = np.maximum(z - surface - MOST_DEPTH_MM, 0)
        off_range = np.where(on_hand & (self.is_visible | self.is_hidden), too_near + too_far * self.is_visible, 0)
        off_order = self._order * np.minimum(self._order * (z - z[PARENTS]) - ORDER_MARGIN_MM, 0)
        return joints[:, :2] - self._rays * z[:, None], off_range, off_order


def seems_visible(crop: Crop, joints: Float[np.ndarray, "21 3"]) -> Bool[np.ndarray, "21"]:
    """Whether each joint lies just behind the measured surface."""
    behind = joints[:, 2] - crop.surface_at(project(joints, crop.K))
    return np.asarray(np.isfinite(behind) & (behind < MOST_DEPTH_MM))
