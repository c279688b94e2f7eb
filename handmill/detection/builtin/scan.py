"""The order in which the frames of a video are searched.

The landmark network alone follows known hands. New ones are searched for on key frames, five a second,
and then followed backwards through the frames that were held back. Frames between key frames take their hands
from both sides, so a higher frame rate adds to what a lower one finds.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from handmill.detection.builtin.frame_hands import FrameHands
from handmill.detection.builtin.observations import BACKWARDS, FORWARDS
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.schedule import GLOVED, TINTED, TURNED, SearchSchedule

_KEY_FPS = 5
_HELD_S, _HELD_BYTES, _HELD_FRAMES = 3.0, 160e6, (4, 200)
# A hand's size as a share of the frame, from which the finest tiles, and then all, are left out.
_NEAR_SHARE, _CLOSE_UP_SHARE = 0.25, 0.4


def scan(frames: Iterator[FrameHands]) -> Iterator[FrameHands]:
    """Yield each frame, in order, once no more hands can be added to it. All must have one size."""
    held, second = deque([next(frames)]), list(itertools.islice(frames, 1))
    schedule = SearchSchedule(held[0].frame)
    _search_first(held[0], schedule, is_photo=not second)
    capacity = int(np.clip(_HELD_BYTES / held[0].frame.bgr.nbytes, *_HELD_FRAMES))
    for *between, key in _up_to_key_frames(itertools.chain(second, frames), capacity // 2):
        _search(key, schedule, lost=key.follow(held[-1], FORWARDS, link=not between))
        for earlier, later in itertools.pairwise([held[-1], *between, key]):
            later.follow(earlier, FORWARDS)
        held.extend([*between, key])
        _follow_backwards(held, schedule, len(between))
        while len(held) > capacity or key.frame.timestamp - held[0].frame.timestamp > _HELD_S:
            yield held.popleft()
    yield from held


def _up_to_key_frames(frames: Iterable[FrameHands], longest: int) -> Iterator[list[FrameHands]]:
    """Runs of frames that each end with the one that sampling at `_KEY_FPS` would pick."""
    run: list[FrameHands] = []
    for hands in frames:
        if run and (_next_tick(hands) > _next_tick(run[-1]) or len(run) == longest):
            yield run
            run = []
        run.append(hands)
    if run:
        yield run


def _next_tick(hands: FrameHands) -> int:
    return math.ceil((hands.frame.timestamp - 1.1e-3) * _KEY_FPS)


def _search_first(hands: FrameHands, schedule: SearchSchedule, *, is_photo: bool) -> None:
    """Coarse to fine. A photo has no second chance, so it gets all the retries at once."""

    def largest_share() -> float:
        return max((each.detection.size_px for each in hands.found), default=0) / schedule.whole.side_px

    limits = (math.inf, _CLOSE_UP_SHARE if is_photo else _NEAR_SHARE, _NEAR_SHARE)
    for scale in range(schedule.scales):
        if largest_share() < limits[scale]:
            hands.search_palms(schedule.windows(scale), thorough=is_photo)
    if is_photo and largest_share() < _CLOSE_UP_SHARE:
        hands.search_palms(schedule.windows(1, TURNED) + schedule.windows(0, GLOVED), thorough=True)
        hands.search_bodies(schedule.whole)
    if not hands.found:
        hands.search_palms(
            schedule.wider() + schedule.windows(0, TINTED if is_photo else GLOVED), thorough=is_photo
        )
    if is_photo:
        hands.augment()


def _search(hands: FrameHands, schedule: SearchSchedule, lost: Sequence[Region]) -> None:
    known = [each.detection.region for each in hands.found]
    hands.search_palms(schedule.next_windows(hands.frame, known, lost))
    if schedule.wants_bodies(hands.frame):
        hands.search_bodies(schedule.whole)
    if len(hands.found) > len(known):
        schedule.hurry()


def _follow_backwards(held: Sequence[FrameHands], schedule: SearchSchedule, between: int) -> None:
    """Follow each hand that has no past, as far as it goes."""
    for step, (later, earlier) in enumerate(itertools.pairwise(reversed(held))):
        if step > between and all(BACKWARDS in each.links for each in later.found):
            return
        earlier.search_palms(schedule.around(filter(schedule.is_inside, earlier.follow(later, BACKWARDS))))
        earlier.follow(later, BACKWARDS)
