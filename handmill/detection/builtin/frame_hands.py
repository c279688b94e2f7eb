"""Finds the hands of one frame, running a network again only where that can change the result."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from handmill.detection.builtin.bodies import find_arms, find_bodies
from handmill.detection.builtin.colours import is_grey, skin_hued_if_gloved
from handmill.detection.builtin.landmarks import Estimate, estimate_landmarks
from handmill.detection.builtin.merging import Detection
from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.observations import Observation, side_evidence
from handmill.detection.builtin.palms import Palm, Window, find_palms
from handmill.detection.builtin.patches import Patch
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.weights import BODY, BODY_LANDMARKS, LANDMARKS, PALM
from handmill.hand import skeleton
from handmill.media.frame import Frame

# Limits on an estimate's presence and on its misframing.
_WORTH_REFRAMING, _PRESENT, _SURELY_PRESENT = 0.3, 0.5, 0.85
_FRAMED = 0.18
_MAX_REFRAMINGS = 2
_SURE_PALM = 0.38
_LIKE_THE_HAND = 0.35
_MAX_REUSE_S = 0.9
_MAX_LINKED_MOVE = 1.0
_ARM_EVIDENCE, _ON_THE_WRIST = 2.0, 0.4
_AUGMENTED_TURNS = (0.0, -0.3, 0.3)


@dataclass
class FrameHands:
    """`network` gives a network by the name of its file."""

    network: Callable[[str], Network]
    frame: Frame
    found: list[Observation] = field(default_factory=list)

    def follow(self, neighbour: "FrameHands", direction: int, *, link: bool = True) -> list[Region]:
        """Find here the hands of a nearby frame that have not been followed in this direction.

        Returns the regions of those that are lost. Only adjacent frames may be linked.
        """
        if link:
            self._link(neighbour, direction)
        sources = [source for source in neighbour.found if direction not in source.links]
        regions = {}
        for source in sources:
            if abs(self.frame.timestamp - source.measured_s) < _MAX_REUSE_S and source.patch.is_unchanged_in(
                self.frame.bgr
            ):
                self._keep(
                    Observation(source.detection, source.patch, self.frame.timestamp, source.measured_s)
                )
                continue
            region, match = source.patch.locate_in(self.frame.bgr)
            if match > _LIKE_THE_HAND:
                regions[source.detection.estimates[-1]] = _opposite(region, source.detection.estimates[-1])
        estimates = self._estimate(list(regions.values()))
        self._add(
            self._refine([Detection((now,), last) for now, last in zip(estimates, regions, strict=True)])
        )
        pairs = _pairs(sources, [each for each in self.found if not each.links.get(-direction)])
        if link:
            self._link(neighbour, direction)
            for source in sources:
                source.links.setdefault(direction, None)
        return [source.detection.region for source in sources if source not in pairs]

    def search_palms(self, windows: Sequence[Window], *, thorough: bool = False) -> None:
        """Find new hands in the windows. Faint palms are tried if `thorough`, or in a grey frame."""
        palms: list[Palm] = []
        taken = [each.detection.keypoints[skeleton.PALM].mean(axis=0) for each in self.found]
        for palm in find_palms(self.network(PALM), self.frame.bgr, windows):
            is_new = all(math.dist(palm.centre, centre) > palm.side_px / 2 for centre in taken)
            if is_new and (palm.score > _SURE_PALM or thorough or is_grey(self.frame.thumbnail)):
                palms.append(palm)
                taken.append(palm.centre)
        detections = self._measure([palm.region for palm in palms])
        self._add(
            d for d, palm in zip(detections, palms, strict=True) if palm.score > _SURE_PALM or _is_sure(d)
        )

    def search_bodies(self, whole: Region) -> None:
        """Find the hands at the ends of arms, and let each arm vote on the side of its hand."""
        if not (bodies := find_bodies(self.network(BODY), self.frame.bgr, whole)):
            return
        arms = find_arms(self.network(BODY_LANDMARKS), self.frame.bgr, bodies)
        bare = [arm for arm in arms if not any(_is_on(each, arm.wrist) for each in self.found)]
        self._add(filter(_is_sure, self._measure([arm.region for arm in bare])))
        for each in self.found:
            each.arm_evidence = sum(
                _ARM_EVIDENCE * (1 if arm.is_left else -1) for arm in arms if _is_on(each, arm.wrist)
            )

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
            if len(present := [estimate for estimate in four if estimate.presence > _PRESENT]) > 2:
                self._keep(replace(each, detection=Detection(tuple(present))))

    def _estimate(self, regions: Sequence[Region]) -> list[Estimate]:
        def network(crops: np.ndarray) -> list[np.ndarray]:
            return self.network(LANDMARKS)(np.stack([skin_hued_if_gloved(crop) for crop in crops]))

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
        present = [d for d in detections if d.estimates[-1].presence > _PRESENT]
        for detection in sorted(present, key=lambda detection: -detection.quality):
            patch = Patch.of(self.frame.bgr, detection.region, detection.keypoints)
            self._keep(Observation(detection, patch, self.frame.timestamp, self.frame.timestamp))

    def _keep(self, new: Observation) -> None:
        if not any(_is_same_hand(new.detection, known.detection) for known in self.found):
            self.found.append(new)

    def _link(self, neighbour: "FrameHands", direction: int) -> None:
        sources = [each for each in neighbour.found if not each.links.get(direction)]
        for source, target in _pairs(sources, [e for e in self.found if not e.links.get(-direction)]).items():
            source.link(direction, target)


def _pairs(sources: list[Observation], targets: list[Observation]) -> dict[Observation, Observation]:
    """Each source's target, nearest pairs first."""
    moves = {(source, target): source.move_to(target) for source in sources for target in targets}
    pairs: dict[Observation, Observation] = {}
    for source, target in sorted(moves, key=moves.__getitem__):
        if moves[source, target] < _MAX_LINKED_MOVE and source not in pairs and target not in pairs.values():
            pairs[source] = target
    return pairs


def _opposite(region: Region, last: Estimate) -> Region:
    """The network errs differently in a mirror, so estimates that alternate check each other."""
    return replace(region, mirrored=not last.region.mirrored)


def _is_settled(detection: Detection) -> bool:
    """Whether the hand is absent, or is well framed and either plain to see or seen twice."""
    last = detection.estimates[-1]
    if last.presence < _WORTH_REFRAMING:
        return True
    if last.misframing > _FRAMED:
        return False
    if len(detection.estimates) > 1:
        return True
    if detection.neighbour is not None and (last.left > 0.5) != (detection.neighbour.left > 0.5):
        return False
    return last.presence > _SURELY_PRESENT


def _is_sure(detection: Detection) -> bool:
    last = detection.estimates[-1]
    return last.presence > _SURELY_PRESENT and last.misframing < _FRAMED


def _is_on(hand: Observation, wrist: np.ndarray) -> bool:
    return math.dist(hand.detection.keypoints[0], wrist) < _ON_THE_WRIST * hand.detection.size_px


def _is_same_hand(one: Detection, other: Detection) -> bool:
    """Whether the joints coincide, or one is only a part of the other. Clasped hands are neither."""
    small, large = sorted((one, other), key=lambda detection: detection.size_px)
    distances = np.linalg.norm(small.keypoints[:, None] - large.keypoints, axis=2) / large.size_px
    could_be_part = side_evidence(small) * side_evidence(large) > 0 or small.size_px < 0.5 * large.size_px
    return bool(distances.diagonal().mean() < 0.25 or (could_be_part and distances.min(axis=1).mean() < 0.15))
