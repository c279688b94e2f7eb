"""Transferring joints from a solved frame to a similar one: by dense flow, then by patch similarity."""

import cv2
import numpy as np
from jaxtyping import Float

from handmill.annotation.depth.crop import CROP_PX, Crop, sample
from handmill.annotation.depth.points import unproject
from handmill.fitting.solver.residuals import Term, position_term
from handmill.hand.camera import project

Joints = Float[np.ndarray, "21 3"]

_PATCH_PX, _SEARCH_PX = 22, 5  # the patch spans 41 mm
_MOST_RISE_MM = 15  # a surface that moves by more under a joint is another finger's
_LEAST_SIGMA_MM, _SIGMA_PER_DISSIMILARITY_MM = 2.0, 40.0


def transferred(source: Crop, joints: Joints, target: Crop) -> Joints:
    """The joints at the same place in the other crop."""
    z = joints[:, 2] + target.centre[2] - source.centre[2]
    return unproject(project(joints, source.K), z, target.K)


def flowed(source: Crop, joints: Joints, target: Crop) -> Joints:
    """The joints moved along the dense flow between the crops."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(1)
    flow.setVariationalRefinementIterations(0)
    pixels = project(joints, source.K)
    moved = pixels + sample(flow.calc(source.grey, target.grey, None), pixels)  # type: ignore[call-overload]
    return _at_depth(source, joints, target, moved)


def patch_term(source: Crop, joints: Joints, target: Crop, guess: Joints, slack: float = 1) -> Term:
    """Draws each joint to where, near its guess, the depth patch most resembles the one in the source.

    Dissimilarity is one minus the normalised cross-correlation. The greater it is, the weaker the pull.
    """
    found, dissimilarity = project(guess, target.K).clip(0, CROP_PX - 1), np.empty(len(joints))
    for joint, pixel in enumerate(project(joints, source.K).clip(0, CROP_PX - 1)):
        patch = cv2.getRectSubPix(source.grey, (_PATCH_PX,) * 2, pixel)
        around = cv2.getRectSubPix(target.grey, (_PATCH_PX + 2 * _SEARCH_PX,) * 2, found[joint])
        _, peak, _, place = cv2.minMaxLoc(cv2.matchTemplate(around, patch, cv2.TM_CCOEFF_NORMED))
        found[joint] += np.subtract(place, _SEARCH_PX)
        dissimilarity[joint] = 1 - peak if patch.any() else 1
    sigma_mm = slack * (_LEAST_SIGMA_MM + _SIGMA_PER_DISSIMILARITY_MM * dissimilarity)
    return position_term(_at_depth(source, joints, target, found), sigma_mm[:, None])


def _at_depth(source: Crop, joints: Joints, target: Crop, pixels: np.ndarray) -> Joints:
    """Each joint keeps its depth behind the surface, or else moves as the others do."""
    before, after = source.surface_at(project(joints, source.K)), target.surface_at(pixels)
    is_known = np.isfinite(before) & np.isfinite(after)
    rise = np.subtract(after, before, out=np.full(len(joints), np.inf), where=is_known)
    typical = np.median(rise[is_known]) if is_known.any() else target.centre[2] - source.centre[2]
    rise = np.where(np.abs(rise - typical) < _MOST_RISE_MM, rise, typical)
    return unproject(pixels, joints[:, 2] + rise, target.K)
