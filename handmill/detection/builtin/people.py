"""Follows the people in a video from key frame to key frame."""

import math

from handmill.detection.builtin.bodies import Pose
from handmill.detection.builtin.frame_hands import FrameHands
from handmill.detection.scenes import is_cut

_SEARCH_PAUSE_S = 0.99


class People:
    """Each pose says where to crop for the next, so that the search for new people can be rare."""

    def __init__(self) -> None:
        self._searched_s = -math.inf

    def find(self, now: FrameHands, before: FrameHands | None) -> list[Pose]:
        known = (before.poses or []) if before else []
        poses = now.poses_in([pose.region for pose in known])
        is_new_scene = (
            before is None or len(poses) < len(known) or is_cut(before.frame.thumbnail, now.frame.thumbnail)
        )
        if is_new_scene or now.frame.timestamp - self._searched_s > _SEARCH_PAUSE_S:
            self._searched_s = now.frame.timestamp
            new = [
                body.region
                for body in now.bodies
                if not body.is_faint
                and all(math.dist(body.face.centre, pose.nose) > body.face.side_px for pose in poses)
            ]
            poses += now.poses_in(new)
        return [pose for row, pose in enumerate(poses) if not any(map(pose.is_same, poses[:row]))]
