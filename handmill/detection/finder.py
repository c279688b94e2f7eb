"""Finds hands in one frame, spending a further look only where it can change the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import UInt8

from handmill.detection.looks import Look, look_at
from handmill.detection.networks import Network
from handmill.detection.palms import Palm, find_palms
from handmill.detection.regions import Region
from handmill.detection.sightings import Sighting
from handmill.hand.skeleton import PALM

_PRESENT = 0.5
_WORTH_REFRAMING = 0.2
_WELL_FRAMED = 0.08
_USABLY_FRAMED = 0.16
_SURE = 0.88
_HOPELESS = 0.6
_MAX_REFRAMINGS = 2
_MIN_QUALITY = 0.35
_FURTHER_VIEWS = ((-0.3, False), (0.3, True))


@dataclass(frozen=True)
class Finder:
    palm_network: Network
    landmark_network: Network
    bgr: UInt8[np.ndarray, "height width 3"]

    def follow(self, earlier: Sequence[Sighting]) -> list[Sighting | None]:
        """Each hand of a neighbouring frame in this one, or None where it is lost."""
        firsts = self._look([sighting.region for sighting in earlier])
        settled = [_is_settled(look, sighting) for look, sighting in zip(firsts, earlier, strict=True)]
        refined = iter(self._refine([look for look, done in zip(firsts, settled, strict=True) if not done]))
        return [
            Sighting((look,)) if done else next(refined) for look, done in zip(firsts, settled, strict=True)
        ]

    def discover(self, windows: Sequence[Region], known: Sequence[Sighting]) -> list[Sighting]:
        """The hands in the windows, other than the known ones."""
        palms: list[Palm] = []
        taken = [sighting.keypoints[PALM].mean(axis=0) for sighting in known]
        for palm in find_palms(self.palm_network, self.bgr, windows) if windows else []:
            if all(np.linalg.norm(palm.centre - centre) > palm.side_px / 2 for centre in taken):
                palms.append(palm)
                taken.append(palm.centre)
        found = self._refine(self._look([palm.region for palm in palms]))
        return distinct([sighting for sighting in found if sighting], known)

    def polish(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        """Replace the looks that served to frame each hand by four well-framed ones."""
        views = [
            replace(sighting.region, angle=sighting.region.angle + turn, mirrored=mirrored)
            for sighting in sightings
            for turn, mirrored in ((0.0, not sighting.looks[-1].region.mirrored), *_FURTHER_VIEWS)
        ]
        looks = self._look(views)
        return [Sighting((s.looks[-1], *looks[3 * i : 3 * i + 3])) for i, s in enumerate(sightings)]

    def _look(self, regions: Sequence[Region]) -> list[Look]:
        return look_at(self.landmark_network, self.bgr, regions)

    def _refine(self, firsts: Sequence[Look]) -> list[Sighting | None]:
        """Look again where each first look points, in a mirror, until the hand is framed or proves absent."""
        histories = [[look] for look in firsts]
        going = [looks for looks in histories if looks[0].presence > _WORTH_REFRAMING]
        for _ in range(_MAX_REFRAMINGS):
            views = [replace(looks[-1].ideal, mirrored=not looks[-1].region.mirrored) for looks in going]
            for looks, look in zip(going, self._look(views), strict=True):
                looks.append(look)
            going = [
                looks
                for looks in going
                if looks[-1].presence > _PRESENT and looks[-1].misframing > _WELL_FRAMED
            ]
        return [_conclude(looks) for looks in histories]


def _is_settled(look: Look, earlier: Sighting) -> bool:
    """Whether one look will do: it is well framed, and the hand is clearly good or clearly bad."""
    if (
        look.presence < _PRESENT
        or look.misframing > _WELL_FRAMED
        or (look.left > 0.5) != earlier.hand.is_left
    ):
        return False
    quality = Sighting((look,)).quality
    return quality > _SURE or _MIN_QUALITY < quality < _HOPELESS


def _conclude(looks: Sequence[Look]) -> Sighting | None:
    *framing, last = looks
    if last.presence < _PRESENT:
        return None
    usable = [look for look in framing[-1:] if look.presence > _PRESENT and look.misframing < _USABLY_FRAMED]
    sighting = Sighting((*usable, last))
    return sighting if sighting.quality > _MIN_QUALITY else None


def distinct(sightings: Sequence[Sighting], known: Sequence[Sighting] = ()) -> list[Sighting]:
    """The best sighting of each hand that is not known yet."""
    kept: list[Sighting] = []
    for sighting in sorted(sightings, key=lambda sighting: -sighting.quality):
        if not any(sighting.is_same_hand(other) for other in (*known, *kept)):
            kept.append(sighting)
    return kept
