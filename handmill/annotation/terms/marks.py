"""What a person says about a frame, as constraints on its joints."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from jaxtyping import Bool, Float
from pydantic import BaseModel, ConfigDict, Field

from handmill.annotation.depth.crop import MM_PER_PX, Crop, sample
from handmill.annotation.depth.points import unproject
from handmill.annotation.terms.surface import CONTACT_MM
from handmill.fitting.solver.residuals import PointTerm, Rows, make_rows, reprojection_term
from handmill.fitting.solver.rig import JOINTS, Posed
from handmill.hand.affine import moved
from handmill.hand.camera import project
from handmill.hand.skeleton import JOINT_NAMES, PARENTS

# A visible joint lies between these depths behind the surface.
_LEAST_DEPTH_MM = np.array([8, 7, 6, 4, -3, *[6, 3, 2, -3] * 4])
_MOST_DEPTH_MM = np.array([38, 36, 26, 19, 12, *[31, 20, 17, 10] * 4])
TYPICAL_DEPTH_MM = (_LEAST_DEPTH_MM + _MOST_DEPTH_MM) / 2
ORDER_MARGIN_MM = 10

_SIGMA_MM, _DEPTH_SIGMA_MM, _ORDER_SIGMA_MM = 1.2, 3.5, 1.5
_HIDDEN_TRUST = 0.4  # a person can only estimate where a hidden joint is
_KNEE, _DEPTH_KNEE = 8, 2  # people err in visibility and order more often than in place
_SIGNS = {"nearer": -1, None: 0, "farther": 1}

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

    @property
    def pixels(self) -> Float[np.ndarray, "placed 2"]:
        return np.array([mark.pixel for mark in self.joints if mark.pixel]).reshape(-1, 2)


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
        self.pixels = moved(
            np.array([mark.pixel or (0, 0) for mark in marks.joints], float), crop.from_frame[:2]
        )
        self._order = np.array([0, *(_SIGNS[mark.order] for mark in marks.joints[1:])])
        self._rays = unproject(self.pixels, 1, crop.K)[:, :2]
        self._trust = self.is_placed * np.where(self.is_hidden, _HIDDEN_TRUST, 1)
        self._reprojection = reprojection_term(
            self.pixels, crop.K, self._trust * MM_PER_PX / _SIGMA_MM, _KNEE
        )

    def __call__(self, posed: Posed) -> Rows:
        _, off_range, off_order = self._violations_mm(posed.joints)
        (ranged,), (ordered,) = off_range.nonzero(), off_order.nonzero()
        points = np.concatenate([ranged, ordered, PARENTS[ordered]])
        gaps_mm = np.concatenate([off_range[ranged], off_order[ordered], -off_order[ordered]])
        firmness = np.repeat([1 / _DEPTH_SIGMA_MM, 1 / _ORDER_SIGMA_MM], [len(ranged), 2 * len(ordered)])
        return np.concatenate(
            [
                self._reprojection(posed),
                make_rows(points, np.outer(firmness, [0, 0, 1]), firmness * gaps_mm, _DEPTH_KNEE),
            ]
        )

    def misses_mm(self, joints: Float[np.ndarray, "21 3"]) -> Float[np.ndarray, "21"]:
        """How far each mark is from its joint, or from the hand."""
        return np.maximum(np.hypot(*self._violations_mm(joints)[0].T), self._in_the_open_mm(joints))

    def contradictions(self, joints: Float[np.ndarray, "21 3"]) -> list[Contradiction]:
        """The marks that the solved joints could not meet, worst first, and at most one for each joint."""
        off_ray, off_range, off_order = self._violations_mm(joints)
        causes = {  # each in multiples of what noise can explain
            "is marked off the hand.": self._in_the_open_mm(joints) / 8,
            "cannot be {order} than the {parent} unless one is hidden.": self._against_surface_mm() / 4,
            "cannot be {order} than the {parent}, given the other marks.": abs(off_order) / 5,
            "is marked visible, but something lies well in front of it.": off_range / 18,
            "is marked visible, but the surface there lies well behind it.": -off_range
            * self.is_visible
            / 12,
            "is marked hidden, but nothing lies in front of it.": -off_range * self.is_hidden / 12,
            "is out of reach of its bones, given the other marks.": np.hypot(*off_ray.T) / 8,
        }
        sizes = np.array(list(causes.values())) * self._crop.sensor.trust
        found = []
        for joint in np.argsort(-sizes.max(axis=0)).tolist():
            if (over := sizes[:, joint] > 1).any():
                order = "nearer" if self._order[joint] < 0 else "farther"
                cause = list(causes)[over.argmax()].format(order=order, parent=JOINT_NAMES[PARENTS[joint]])
                found.append(Contradiction(joint, f"The {JOINT_NAMES[joint]} {cause}"))
        return found

    def _in_the_open_mm(self, joints: np.ndarray) -> np.ndarray:
        """How far each mark is beside the hand, unless its joint is too near a table to be told from it."""
        off_hand = sample(self._crop.off_hand_px, self.pixels) * MM_PER_PX
        clearance = sample(self._crop.surroundings, self.pixels) - joints[:, 2] - CONTACT_MM
        return np.asarray(np.minimum(off_hand, clearance).clip(0) * self.is_placed)

    def _against_surface_mm(self) -> np.ndarray:
        """By how much the surface puts each joint on the other side of its parent than its order does."""
        nearest, furthest = np.array(self._crop.surface_range(self.pixels)) + TYPICAL_DEPTH_MM
        shows = self.is_placed & ~self.is_hidden & np.isfinite(furthest)
        nearest, furthest = np.where(shows, nearest, -np.inf), np.where(shows, furthest, np.inf)
        against = np.where(self._order > 0, nearest[PARENTS] - furthest, nearest - furthest[PARENTS])
        return np.where(self._order, against, 0)

    def _violations_mm(self, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How far each joint lies off its mark's ray, and behind where the surface and the order allow."""
        z = joints[:, 2]
        pixels = np.where(self.is_placed[:, None], self.pixels, project(joints, self._crop.K))
        nearest, furthest = self._crop.surface_range(pixels)
        is_bounded = np.isfinite(nearest) & (self.is_visible | self.is_hidden)
        too_near = np.where(is_bounded, np.minimum(z - nearest - _LEAST_DEPTH_MM, 0), 0)
        too_far = np.maximum(z - furthest - _MOST_DEPTH_MM, 0) * self.is_visible
        off_order = self._order * np.minimum(self._order * (z - z[PARENTS]) - ORDER_MARGIN_MM, 0)
        return (joints[:, :2] - self._rays * z[:, None]) * self._trust[:, None], too_near + too_far, off_order


def proposal_term(keypoints: Float[np.ndarray, "21 3"], crop: Crop) -> PointTerm:
    """Draws the joints to a detector's keypoints, which have their deviation in pixels beside x and y."""
    spread_px = keypoints[:, 2] * crop.from_frame[0, 0]
    return reprojection_term(moved(keypoints[:, :2], crop.from_frame[:2]), crop.K, 1 / spread_px)


def seems_visible(crop: Crop, joints: Float[np.ndarray, "21 3"]) -> Bool[np.ndarray, "21"]:
    """Whether each joint is near enough to the measured surface that nothing else covers it."""
    _, furthest = crop.surface_range(project(joints, crop.K))
    return np.asarray(joints[:, 2] - furthest < _MOST_DEPTH_MM + _DEPTH_SIGMA_MM)
