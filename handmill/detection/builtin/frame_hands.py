"""Finds the hands of one frame, running the network again only where it can change the result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from handmill.detection.builtin.landmarks import Estimate, estimate_landmarks
from handmill.detection.builtin.merging import Detection
from handmill.detection.builtin.networks import Network
from handmill.detection.builtin.palms import Palm, find_palms
from handmill.detection.builtin.patches import Patch
from handmill.detection.builtin.regions import Region
from handmill.detection.protocol import Hand
from handmill.hand.skeleton import PALM
from handmill.media.frame import Frame

# Limits on an estimate's presence and on its misframing.
_WORTH_REFRAMING, _PRESENT, _SURELY_PRESENT = 0.4, 0.5, 0.85
_FRAMED = 0.18
# Limits on a detection's quality. The default filter's threshold lies between the last two, so only there can
# a second pass over a well-framed hand decide its fate.
_MIN_QUALITY, _NOT_WORTH_A_PASS, _HOPELESS, _SURE = 0.25, 0.72, 0.79, 0.89
# Limits on a patch's match.
_LIKE_THE_HAND, _SAME_POSE = 0.5, 0.85

_MAX_CARRIED = 3
_MAX_REFRAMINGS = 2
_AUGMENTED_TURNS = (0.0, -0.3, 0.3)


@dataclass
class FrameHands:
    """`found` holds the frame's hands so far, each with its likeness in the frame where it was measured."""

    palm_network: Network
    landmark_network: Network
    frame: Frame
    found: dict[Detection, Patch] = field(default_factory=dict)

    def result(self) -> tuple[Frame, list[Hand]]:
        return self.frame, [detection.hand for detection in self.found]

    def follow(self, neighbours: Mapping[Detection, Patch]) -> list[Detection]:
        """Find the hands of a neighbouring frame in this one, and return those that are lost."""
        views, lost = {}, []
        for detection, patch in neighbours.items():
            # One unlucky estimate must not condemn a resting hand for good.
            may_carry = patch.carried < _MAX_CARRIED or detection.quality > _SURE
            carried = replace(patch, carried=patch.carried + 1)
            if may_carry and patch.is_unchanged_in(self.frame.bgr):
                self._keep(detection, carried)
                continue
            region, match = patch.locate_in(self.frame.bgr)
            if may_carry and match > _SAME_POSE and detection.quality < _NOT_WORTH_A_PASS:
                self._keep(
                    detection.moved(region.centre - patch.region.centre), replace(carried, region=region)
                )
            elif match > _LIKE_THE_HAND:
                views[detection] = _opposite(region, detection.estimates[-1])
            else:
                lost.append(detection)
        estimates = self._estimate(list(views.values()))
        followed = self._refine(
            [Detection((estimate,), d.estimates[-1]) for estimate, d in zip(estimates, views, strict=True)]
        )
        self._add(followed)
        return lost + [before for before, now in zip(views, followed, strict=True) if now not in self.found]

    def discover(self, windows: Sequence[Region]) -> None:
        """Find the hands in the windows that are not known yet."""
        palms: list[Palm] = []
        taken = [detection.keypoints[PALM].mean(axis=0) for detection in self.found]
        for palm in find_palms(self.palm_network, self.frame.bgr, windows):
            if all(np.linalg.norm(palm.centre - centre) > palm.side_px / 2 for centre in taken):
                palms.append(palm)
                taken.append(palm.centre)
        self._add(
            self._refine(
                [Detection((estimate,)) for estimate in self._estimate([palm.region for palm in palms])]
            )
        )

    def augment(self) -> None:
        """Give each hand four estimates: turned a little either way, and half of them in a mirror."""
        rough, self.found = list(self.found), {}
        views = [
            replace(
                d.region, angle=d.region.angle + turn, mirrored=d.estimates[-1].region.mirrored ^ (turn <= 0)
            )
            for d in rough
            for turn in _AUGMENTED_TURNS
        ]
        estimates = iter(self._estimate(views))
        self._add(Detection((d.estimates[-1], *(next(estimates) for _ in _AUGMENTED_TURNS))) for d in rough)

    def _estimate(self, regions: Sequence[Region]) -> list[Estimate]:
        return estimate_landmarks(self.landmark_network, self.frame.bgr, regions)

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
        present = [d for d in detections if d.estimates[-1].presence > _PRESENT and d.quality > _MIN_QUALITY]
        for detection in sorted(present, key=lambda detection: -detection.quality):
            self._keep(detection, Patch.of(self.frame.bgr, detection.region))

    def _keep(self, detection: Detection, patch: Patch) -> None:
        if not any(detection.is_same_hand(known) for known in self.found):
            self.found[detection] = patch


def _opposite(region: Region, last: Estimate) -> Region:
    """The network errs differently in a mirror, so estimates that alternate check each other."""
    return replace(region, mirrored=not last.region.mirrored)


def _is_settled(detection: Detection) -> bool:
    """Whether the hand is absent, or is well framed and clearly good or clearly bad."""
    last = detection.estimates[-1]
    if last.presence < _WORTH_REFRAMING:
        return True
    if last.misframing > _FRAMED:
        return False
    if len(detection.estimates) > 1:
        return True
    if detection.neighbour is not None and (last.left > 0.5) != (detection.neighbour.left > 0.5):
        return False
    is_clear = detection.quality > _SURE or detection.quality < _HOPELESS
    return is_clear and last.presence > (_PRESENT if detection.neighbour else _SURELY_PRESENT)
