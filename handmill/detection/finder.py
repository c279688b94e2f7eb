"""Finds the hands of one frame, spending a further look only where it can change the result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from handmill.detection.looks import Look, look_at
from handmill.detection.networks import Network
from handmill.detection.palms import Palm, find_palms
from handmill.detection.patches import Patch
from handmill.detection.protocol import Hand
from handmill.detection.regions import Region
from handmill.detection.sightings import Sighting
from handmill.hand.skeleton import PALM
from handmill.media.frame import Frame

# Limits on a look's presence and on its misframing.
_WORTH_REFRAMING, _PRESENT, _SURELY_PRESENT = 0.4, 0.5, 0.85
_FRAMED = 0.18
# Limits on a sighting's quality. The default filter's threshold lies between the last two, so only there can
# a second look at a well-framed hand decide its fate.
_MIN_QUALITY, _NOT_WORTH_A_LOOK, _HOPELESS, _SURE = 0.25, 0.72, 0.79, 0.89
# Limits on a patch's match.
_LIKE_THE_HAND, _SAME_POSE = 0.5, 0.85

_MAX_CARRIED = 3
_MAX_REFRAMINGS = 2
_POLISH_TURNS = (0.0, -0.3, 0.3)


@dataclass
class Finder:
    """`found` holds the frame's hands so far, each with its likeness in the frame where it was looked at."""

    palm_network: Network
    landmark_network: Network
    frame: Frame
    found: dict[Sighting, Patch] = field(default_factory=dict)

    def result(self) -> tuple[Frame, list[Hand]]:
        return self.frame, [sighting.hand for sighting in self.found]

    def follow(self, neighbours: Mapping[Sighting, Patch]) -> list[Sighting]:
        """Find the hands of a neighbouring frame in this one, and return those that are lost."""
        views, lost = {}, []
        for sighting, patch in neighbours.items():
            # One unlucky look must not condemn a resting hand for good.
            may_carry = patch.carried < _MAX_CARRIED or sighting.quality > _SURE
            carried = replace(patch, carried=patch.carried + 1)
            if may_carry and patch.is_unchanged_in(self.frame.bgr):
                self._keep(sighting, carried)
                continue
            region, match = patch.locate_in(self.frame.bgr)
            if may_carry and match > _SAME_POSE and sighting.quality < _NOT_WORTH_A_LOOK:
                self._keep(
                    sighting.moved(region.centre - patch.region.centre), replace(carried, region=region)
                )
            elif match > _LIKE_THE_HAND:
                views[sighting] = _opposite(region, sighting.looks[-1])
            else:
                lost.append(sighting)
        looks = self._look(list(views.values()))
        followed = self._refine(
            [Sighting((look,), s.looks[-1]) for look, s in zip(looks, views, strict=True)]
        )
        self._add(followed)
        return lost + [before for before, now in zip(views, followed, strict=True) if now not in self.found]

    def discover(self, windows: Sequence[Region]) -> None:
        """Find the hands in the windows that are not known yet."""
        palms: list[Palm] = []
        taken = [sighting.keypoints[PALM].mean(axis=0) for sighting in self.found]
        for palm in find_palms(self.palm_network, self.frame.bgr, windows):
            if all(np.linalg.norm(palm.centre - centre) > palm.side_px / 2 for centre in taken):
                palms.append(palm)
                taken.append(palm.centre)
        self._add(self._refine([Sighting((look,)) for look in self._look([palm.region for palm in palms])]))

    def polish(self) -> None:
        """Give each hand four looks: turned a little either way, and half of them in a mirror."""
        rough, self.found = list(self.found), {}
        views = [
            replace(s.region, angle=s.region.angle + turn, mirrored=s.looks[-1].region.mirrored ^ (turn <= 0))
            for s in rough
            for turn in _POLISH_TURNS
        ]
        looks = iter(self._look(views))
        self._add(Sighting((s.looks[-1], *(next(looks) for _ in _POLISH_TURNS))) for s in rough)

    def _look(self, regions: Sequence[Region]) -> list[Look]:
        return look_at(self.landmark_network, self.frame.bgr, regions)

    def _refine(self, sightings: list[Sighting]) -> list[Sighting]:
        """Look again where the last look points, until each hand is settled."""
        for _ in range(_MAX_REFRAMINGS):
            lasts = {row: s.looks[-1] for row, s in enumerate(sightings) if not _is_settled(s)}
            looks = self._look([_opposite(last.ideal, last) for last in lasts.values()])
            for (row, last), look in zip(lasts.items(), looks, strict=True):
                is_usable = last.presence > _PRESENT and last.misframing < _FRAMED
                sightings[row] = Sighting((last, look) if is_usable else (look,))
        return sightings

    def _add(self, sightings: Iterable[Sighting]) -> None:
        present = [s for s in sightings if s.looks[-1].presence > _PRESENT and s.quality > _MIN_QUALITY]
        for sighting in sorted(present, key=lambda sighting: -sighting.quality):
            self._keep(sighting, Patch.of(self.frame.bgr, sighting.region))

    def _keep(self, sighting: Sighting, patch: Patch) -> None:
        if not any(sighting.is_same_hand(known) for known in self.found):
            self.found[sighting] = patch


def _opposite(region: Region, last: Look) -> Region:
    """The network errs differently in a mirror, so looks that alternate check each other."""
    return replace(region, mirrored=not last.region.mirrored)


def _is_settled(sighting: Sighting) -> bool:
    """Whether the hand is absent, or is well framed and clearly good or clearly bad."""
    last = sighting.looks[-1]
    if last.presence < _WORTH_REFRAMING:
        return True
    if last.misframing > _FRAMED:
        return False
    if len(sighting.looks) > 1:
        return True
    if sighting.witness is not None and (last.left > 0.5) != (sighting.witness.left > 0.5):
        return False
    is_clear = sighting.quality > _SURE or sighting.quality < _HOPELESS
    return is_clear and last.presence > (_PRESENT if sighting.witness else _SURELY_PRESENT)
