"""Follows the upper bodies in a video, ten times a second."""

import math
from collections.abc import Mapping

import numpy as np

from handmill.detection.builtin.bodies import Pose, find_bodies, find_poses
from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS
from handmill.detection.protocol import Bodies
from handmill.media.frame import Frame

_POSES_A_SECOND, _SEARCHES_A_SECOND = 10, 1
_SAME_BODY = 0.15


class BodyFollower:
    """Each pose says where to crop for the next, so that the search for new people can be rare."""

    def __init__(self, networks: Mapping[str, Network]) -> None:
        self._networks, self._last_s = networks, -math.inf
        self._poses: list[Pose] = []

    def __call__(self, frame: Frame, after_cut: bool) -> Bodies | None:
        last_s, self._last_s = self._last_s, frame.timestamp + 1.1e-3
        if not after_cut and np.floor(last_s * _POSES_A_SECOND) == np.floor(self._last_s * _POSES_A_SECOND):
            return None
        known = [] if after_cut else [pose.region for pose in self._poses]
        self._poses = self._added([], frame, known)
        is_due = np.floor(last_s * _SEARCHES_A_SECOND) < np.floor(self._last_s * _SEARCHES_A_SECOND)
        if after_cut or is_due or len(self._poses) < len(known):
            new = [
                body.region
                for body in find_bodies(self._networks[BODY], frame.bgr)
                if not body.is_faint
                and all(math.dist(body.face.centre, pose.nose) > body.face.side_px for pose in self._poses)
            ]
            self._poses = self._added(self._poses, frame, new)
        return np.reshape([pose.arms for pose in self._poses], (-1, 6, 3))

    def _added(self, poses: list[Pose], frame: Frame, regions: list[Region]) -> list[Pose]:
        """Two crops can settle on one person."""
        for pose in find_poses(self._networks[BODY_LANDMARKS], frame.bgr, regions):
            if all(
                math.dist(pose.nose, other.nose) > _SAME_BODY * other.region.side_px / 2 for other in poses
            ):
                poses = [*poses, pose]
        return poses
