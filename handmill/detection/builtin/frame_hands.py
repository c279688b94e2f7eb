"""Finds the hands of one frame, running a network again only where that can change the result."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from handmill.detection.builtin.bodies import Arm, Body, Pose, find_bodies, find_poses
from handmill.detection.builtin.colours import is_grey, skin_hued_if_gloved
from handmill.detection.builtin.landmarks import Estimate, estimate_landmarks
from handmill.detection.builtin.merging import Detection
from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.observations import (
    BACKWARDS,
    Observation,
    link_nearest,
    mark_misplaced,
    side_evidence,
)
from handmill.detection.builtin.palms import Palm, Window, find_palms
from handmill.detection.builtin.patches import Patch
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS, LANDMARKS
from handmill.hand import skeleton
from handmill.media.frame import Frame

# Limits on an estimate's presence and on its misframing.
_WORTH_REFRAMING, _PRESENT, _STILL_PRESENT, _SURELY_PRESENT = 0.3, 0.5, 0.7, 0.85
_FRAMED = 0.18
_MAX_REFRAMINGS = 2
_SURE_PALM = 0.38
_PLAINLY_A_HAND = 0.9  # in mean confidence: the face network can take a hand for a face too
# Limits on a patch's match.
_LIKE_THE_HAND, _SAME_POSE = 0.45, 0.75
_RETRY_ZOOM = 1.25
_MAX_REUSE_S = 0.9
# A hand whose quality falls under the first, and by the second, gets a fresh crop from the palm network.
DOUBTFUL, _HOPELESS, _MUCH_BETTER = 0.5, 0.1, 0.2
_ARM_EVIDENCE, _ON_THE_WRIST, _NEAR_THE_WRIST = 2.0, 0.4, 0.75
_SAME_MIDDLE = 0.1  # in hand sizes
_SLOW_MOVE = 0.2  # of the fastest joint, in hand sizes
_AUGMENTED_TURNS = (0.0, -0.3, 0.3)


@dataclass
class FrameHands:
    """`networks` are named by their files. A frame has `poses` if people were followed into it."""

    networks: Mapping[str, Network]
    frame: Frame
    found: list[Observation] = field(default_factory=list)
    poses: list[Pose] | None = None

    def follow(self, neighbour: "FrameHands", direction: int) -> list[Detection]:
        """Find here the hands of an adjacent frame that have not been followed in this direction.

        Returns those that are lost, or that have suddenly become doubtful.
        """
        in_order = (neighbour.found, self.found)[::direction]
        link_nearest(*in_order)
        sources = [source for source in neighbour.found if direction not in source.links]
        self._follow(sources)
        link_nearest(*in_order)
        return [
            source.detection
            for source in sources
            if not (here := source.links.setdefault(direction, None)) or _is_worse(here, source)
        ]

    def between(self, earlier: Observation, later: Observation) -> Observation | None:
        """Add the hand of two nearby frames: by interpolation if it is slow, and else from one crop."""
        now_s, ends = self.frame.timestamp, (earlier.detection, later.detection)
        detection = ends[0].towards(
            ends[1], (now_s - earlier.timestamp) / (later.timestamp - earlier.timestamp)
        )
        moves = (ends[1].keypoints - ends[0].keypoints) / detection.size_px
        if np.linalg.norm(moves, axis=1).max() > _SLOW_MOVE:
            detection = Detection(tuple(self._estimate([_opposite(detection.region, ends[0].estimates[-1])])))
            if not _is_present(detection) or any(
                _is_same_hand(detection, each.detection) for each in self.found
            ):
                return None
        self.found.append(Observation(detection, earlier.patch, now_s, earlier.measured_s))
        return self.found[-1]

    def search_palms(self, windows: Sequence[Window], *, thorough: bool = False) -> None:
        """Find new hands in the windows. Faint palms are tried if `thorough`, or in a grey frame."""
        palms: list[Palm] = []
        taken = [
            each.detection.keypoints[skeleton.PALM].mean(axis=0)
            for each in self.found
            if each.detection.quality > DOUBTFUL
        ]
        for palm in find_palms(self.networks, self.frame.bgr, windows):
            is_new = all(math.dist(palm.centre, centre) > palm.side_px / 2 for centre in taken)
            if is_new and (palm.score > _SURE_PALM or thorough or is_grey(self.frame.thumbnail)):
                palms.append(palm)
                taken.append(palm.centre)
        detections = self._measure([palm.region for palm in palms])
        self._add(
            d for d, palm in zip(detections, palms, strict=True) if palm.score > _SURE_PALM or _is_sure(d)
        )

    def search_arms(self) -> None:
        """Find the hands at the ends of arms, and let each arm vote on the side of its hand."""
        bare = [arm for arm in self._arms if not any(_is_on(each, arm) for each in self.found)]
        self._add(filter(_is_sure, self._measure([arm.region for arm in bare])))
        self._let_arms_vote()

    def complete_arms(self) -> None:
        """The same for followed people. A wrist in plain view has a hand, so a doubtful one will do."""
        if not self.poses:
            return
        size_px = self.frame.bgr.shape[1::-1]
        bare = [
            arm
            for arm in self._bare_arms()
            if not arm.is_faint and ((arm.region.centre > 0) & (arm.region.centre < size_px)).all()
        ]
        found = zip(self._measure([arm.region for arm in bare]), bare, strict=True)
        self._add(d for d, arm in found if _wrist_gap(d, arm) < _NEAR_THE_WRIST and d.quality > _HOPELESS)
        self._let_arms_vote()

    def poses_in(self, regions: list[Region]) -> list[Pose]:
        return find_poses(self.networks[BODY_LANDMARKS], self.frame.bgr, regions) if regions else []

    def _bare_arms(self) -> list[Arm]:
        """Each hand is on one arm at most."""
        gaps = [_wrist_gap(each.detection, arm) for arm in self._arms for each in self.found]
        costs = np.minimum(gaps, _NEAR_THE_WRIST).reshape(len(self._arms), len(self.found))
        rows, columns = linear_sum_assignment(costs)
        taken = rows[costs[rows, columns] < _NEAR_THE_WRIST]
        return [arm for row, arm in enumerate(self._arms) if row not in taken]

    def _let_arms_vote(self) -> None:
        for each in self.found:
            each.arm_evidence = sum(
                _ARM_EVIDENCE * (1 if arm.is_left else -1) for arm in self._arms if _is_on(each, arm)
            )

    def drop_faces(self) -> None:
        """Both hand networks can take a face for a hand. A new hand that is truly before one has an arm."""
        for each in [each for each in self.found if not each.links.get(BACKWARDS)]:
            is_on_face = any(body.face_holds(each.detection.keypoints) for body in self.bodies)
            is_plain = each.detection.quality >= _PLAINLY_A_HAND
            if is_on_face and not is_plain and not any(_is_on(each, arm) for arm in self._arms):
                self.found.remove(each)

    def augment(self) -> None:
        """Give each hand four estimates: turned a little either way, and half of them in a mirror."""
        rough, self.found = self.found, []
        regions = [
            replace(
                d.region, angle=d.region.angle + turn, mirrored=d.estimates[-1].region.mirrored ^ (turn <= 0)
            )
            for d in (each.detection for each in rough)
            for turn in _AUGMENTED_TURNS
        ]
        estimates = iter(self._estimate(regions))
        for each in rough:
            four = [each.detection.estimates[-1], *(next(estimates) for _ in _AUGMENTED_TURNS)]
            if len(present := [estimate for estimate in four if estimate.presence > _PRESENT]) > 1:
                self._keep(replace(each, detection=Detection(tuple(present))))

    @cached_property
    def bodies(self) -> list[Body]:
        return find_bodies(self.networks[BODY], self.frame.bgr) if BODY in self.networks else []

    @cached_property
    def _arms(self) -> list[Arm]:
        poses = self.poses or self.poses_in([body.region for body in self.bodies])
        return [arm for pose in poses for arm in pose.arms]

    def _follow(self, sources: Sequence[Observation]) -> None:
        tries, retries = [], []
        for source in sources:
            is_recent = abs(self.frame.timestamp - source.measured_s) < _MAX_REUSE_S
            if is_recent and source.patch.is_unchanged_in(self.frame.bgr):
                self._keep(
                    Observation(source.detection, source.patch, self.frame.timestamp, source.measured_s)
                )
                continue
            last, (region, match) = source.detection.estimates[-1], source.patch.locate_in(self.frame.bgr)
            # In grey the palm network seldom finds a lost hand again, so its last place is worth a try.
            if match > _LIKE_THE_HAND or is_grey(self.frame.thumbnail):
                region = region if match > _LIKE_THE_HAND else source.patch.region
                tries.append((_opposite(region, last), last))
                wider = replace(region, side_px=region.side_px * _RETRY_ZOOM, mirrored=last.region.mirrored)
                retries.append(wider if match > _SAME_POSE else None)
        estimates = self._estimate([region for region, _ in tries])
        found = self._refine(
            [Detection((now,), last) for now, (_, last) in zip(estimates, tries, strict=True)]
        )
        # A hand that still looks the same is there, whatever one crop says.
        again = [wider for wider, d in zip(retries, found, strict=True) if wider and not _is_present(d)]
        self._add(found + self._measure(again))

    def _estimate(self, regions: Sequence[Region]) -> list[Estimate]:
        def network(crops: np.ndarray) -> list[np.ndarray]:
            return self.networks[LANDMARKS](np.stack([skin_hued_if_gloved(crop) for crop in crops]))

        return estimate_landmarks(network, self.frame.bgr, regions)

    def _measure(self, regions: Sequence[Region]) -> list[Detection]:
        return self._refine([Detection((estimate,)) for estimate in self._estimate(regions)])

    def _refine(self, detections: list[Detection]) -> list[Detection]:
        """Crop again where the last estimate points, until each hand is settled."""
        for _ in range(_MAX_REFRAMINGS):
            lasts = {row: d.estimates[-1] for row, d in enumerate(detections) if not _is_settled(d)}
            estimates = self._estimate([_opposite(last.ideal, last) for last in lasts.values()])
            for (row, last), estimate in zip(lasts.items(), estimates, strict=True):
                is_usable = last.presence > _PRESENT and last.misframing < _FRAMED
                detections[row] = Detection((last, estimate) if is_usable else (estimate,))
        return detections

    def _add(self, detections: Iterable[Detection]) -> None:
        for detection in sorted(filter(_is_present, detections), key=lambda detection: -detection.quality):
            patch = Patch.of(self.frame.bgr, detection.region, detection.keypoints)
            self._keep(Observation(detection, patch, self.frame.timestamp, self.frame.timestamp))

    def _keep(self, new: Observation) -> None:
        known = next((each for each in self.found if _is_same_hand(new.detection, each.detection)), None)
        if known is None:
            self.found.append(new)
        elif _is_worse(known, new):
            known.detection, known.patch, known.measured_s = new.detection, new.patch, new.measured_s
        mark_misplaced(self.found)


def _is_worse(one: Observation, other: Observation) -> bool:
    return one.detection.quality < min(DOUBTFUL, other.detection.quality - _MUCH_BETTER)


def _opposite(region: Region, last: Estimate) -> Region:
    """The network errs differently in a mirror, so estimates that alternate check each other."""
    return replace(region, mirrored=not last.region.mirrored)


def _is_settled(detection: Detection) -> bool:
    """Whether the hand is absent, or is well framed and either plain to see or seen twice."""
    last = detection.estimates[-1]
    if last.presence < (_PRESENT if detection.neighbour else _WORTH_REFRAMING):
        return True
    if last.misframing > _FRAMED:
        return False
    if len(detection.estimates) > 1:
        return True
    if detection.neighbour is not None and (last.left > 0.5) != (detection.neighbour.left > 0.5):
        return False
    return last.presence > (_STILL_PRESENT if detection.neighbour else _SURELY_PRESENT)


def _is_present(detection: Detection) -> bool:
    return detection.estimates[-1].presence > _PRESENT


def _is_sure(detection: Detection) -> bool:
    last = detection.estimates[-1]
    return last.presence > _SURELY_PRESENT and last.misframing < _FRAMED


def _is_on(hand: Observation, arm: Arm) -> bool:
    return _wrist_gap(hand.detection, arm) < _ON_THE_WRIST


def _wrist_gap(hand: Detection, arm: Arm) -> float:
    return math.dist(hand.keypoints[0], arm.wrist) / hand.size_px


def _is_same_hand(one: Detection, other: Detection) -> bool:
    """Whether the joints coincide, or one lies on the other. Hands that touch or cross do neither."""
    small, large = sorted((one, other), key=lambda detection: detection.size_px)
    apart = math.dist(small.keypoints.mean(axis=0), large.keypoints.mean(axis=0)) / large.size_px
    if apart < _SAME_MIDDLE and max(one.quality, other.quality) < DOUBTFUL:  # two guesses at one blur
        return True
    gaps = np.linalg.norm(small.keypoints[:, None] - large.keypoints, axis=2) / large.size_px
    could_be_part = side_evidence(small) * side_evidence(large) > 0 or small.size_px < 0.5 * large.size_px
    covering_gap = 0.15 if could_be_part else 0.12 if gaps[0, 0] < 0.7 else 0
    return bool(gaps.diagonal().mean() < 0.27 or gaps.min(axis=1).mean() < covering_gap)
