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

from handmill.detection.builtin.frame_hands import DOUBTFUL, FrameHands
from handmill.detection.builtin.observations import BACKWARDS, FORWARDS, link_nearest
from handmill.detection.builtin.people import People
from handmill.detection.builtin.schedule import GLOVED, TINTED, TURNED, SearchSchedule

Run = list[FrameHands]

_KEY_FPS, _FOLLOWED_FPS = 5, 15
_BRIDGED_KEY_FRAMES = 2
_HELD_S, _HELD_BYTES, _HELD_FRAMES = 3.0, 300e6, (4, 200)
# A hand's size as a share of the frame, from which the finest tiles, and then all, are left out.
_NEAR_SHARE, _CLOSE_UP_SHARE = 0.25, 0.4


def scan(frames: Iterator[FrameHands], people: People | None = None) -> Iterator[FrameHands]:
    """Yield each frame, in order, once no more hands can be added to it. All must have one size."""
    before = next(frames)
    capacity = int(np.clip(_HELD_BYTES / before.frame.bgr.nbytes, *_HELD_FRAMES))
    schedule = SearchSchedule(before.frame, thorough=people is not None)
    for *between, key in _scan_key_frames(before, _runs(frames, capacity // 2), schedule, capacity, people):
        if between:
            (_fill_sparsely if people else _fill)([before, *between, key], schedule)
        yield from (before, *between)
        before = key
    yield before


def _scan_key_frames(
    first: FrameHands, runs: Iterator[Run], schedule: SearchSchedule, capacity: int, people: People | None
) -> Iterator[Run]:
    """Search the last frame of each run, and yield the run once that and the key frame before are final."""
    second = list(itertools.islice(runs, 1))
    _search_first(first, schedule, is_photo=not second)
    if people:
        _search_people(first, None, people)
    keys, held = deque([first]), deque[Run]()
    for run in itertools.chain(second, runs):
        _search(run[-1], keys[-1], schedule, people)
        keys.append(run[-1])
        held.append(run)
        _follow_backwards(keys, schedule)
        while len(held) > 1 and (
            sum(map(len, held)) > capacity or keys[-1].frame.timestamp - keys[0].frame.timestamp > _HELD_S
        ):
            yield _released(keys, held)
    while held:
        yield _released(keys, held)


def _released(keys: deque[FrameHands], held: deque[Run]) -> Run:
    """A hand that the next key frames miss keeps its side if it shows again in the same place."""
    oldest = keys.popleft()
    for later in itertools.islice(keys, 1 + _BRIDGED_KEY_FRAMES):
        link_nearest(oldest.found, later.found)
    return held.popleft()


def _runs(frames: Iterable[FrameHands], longest: int) -> Iterator[Run]:
    """Runs of frames that each end with the one that sampling at `_KEY_FPS` would pick."""
    run: Run = []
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
        hands.search_arms()
    if not hands.found:
        hands.search_palms(
            schedule.wider() + schedule.windows(0, TINTED if is_photo else GLOVED), thorough=is_photo
        )
    if is_photo:
        hands.augment()
        if largest_share() < _CLOSE_UP_SHARE:
            hands.drop_faces()


def _search_people(hands: FrameHands, before: FrameHands | None, people: People) -> None:
    hands.poses = people.find(hands, before)
    hands.complete_arms()


def _search(hands: FrameHands, before: FrameHands, schedule: SearchSchedule, people: People | None) -> None:
    lost = hands.follow(before, FORWARDS)
    if people:
        _search_people(hands, before, people)
        lost = [] if hands.poses and len(hands.found) >= len(before.found) else lost
    known = [each.detection.region for each in hands.found]
    hands.search_palms(windows := schedule.next_windows(hands.frame, known, [each.region for each in lost]))
    if (is_body_turn := schedule.wants_bodies(hands.frame)) and not hands.poses:
        hands.search_arms()
    link_nearest(before.found, hands.found)
    if is_body_turn or any(window.region.angle for window in windows):  # a turned face is more like a hand
        hands.drop_faces()
    if len(hands.found) > len(known):
        schedule.hurry()


def _follow_backwards(keys: Sequence[FrameHands], schedule: SearchSchedule) -> None:
    """Follow each hand that has no past, as far as it goes."""
    for later, earlier in itertools.pairwise(reversed(keys)):
        if all(BACKWARDS in each.links for each in later.found):
            return
        _follow(earlier, later, BACKWARDS, schedule)


def _follow(hands: FrameHands, known: FrameHands, direction: int, schedule: SearchSchedule) -> None:
    """Follow the known hands, and search about each clear one that is lost without having left the frame."""
    lost = [each.region for each in hands.follow(known, direction) if each.quality > DOUBTFUL]
    hands.search_palms(schedule.around(filter(schedule.is_inside, lost)))
    link_nearest(*(known.found, hands.found)[::direction])


def _fill(frames: Run, schedule: SearchSchedule) -> None:
    """Follow the hands of two key frames through those between them, and on into the other key frame."""
    links = {each: each.links.pop(FORWARDS, None) for each in frames[0].found}
    for each in filter(None, links.values()):
        each.links[BACKWARDS] = None
    for each in frames[-1].found:
        each.links.pop(BACKWARDS, None)
    for direction in (FORWARDS, BACKWARDS):
        for known, following in itertools.pairwise(frames[::direction]):
            if frames[0].poses:
                following.follow(known, direction)
            else:
                _follow(following, known, direction, schedule)
    if frames[0].poses:
        _fill_from_arms(frames)
    # Where the frames between miss a hand, its two ends are still one track.
    for earlier, later in links.items():
        if later:
            end, start = earlier.track(FORWARDS)[-1], later.track(BACKWARDS)[-1]
            if end.timestamp < start.timestamp:
                end.link(start)


def _fill_sparsely(frames: Run, schedule: SearchSchedule) -> None:
    """Follow the hands at `_FOLLOWED_FPS`. In the other frames, both sides then tell where they are."""
    step_s = (frames[-1].frame.timestamp - frames[0].frame.timestamp) / (len(frames) - 1)
    followed = [*range(0, len(frames) - 1, max(round(1 / (step_s * _FOLLOWED_FPS)), 1)), len(frames) - 1]
    if len(followed) > 2:
        _fill([frames[place] for place in followed], schedule)
    for start, stop in itertools.pairwise(followed):
        for earlier in frames[start].found:
            if (later := earlier.links.get(FORWARDS)) and later in frames[stop].found:
                found = filter(None, (hands.between(earlier, later) for hands in frames[start + 1 : stop]))
                for one, following in itertools.pairwise([earlier, *found, later]):
                    one.link(following)


def _fill_from_arms(frames: Run) -> None:
    """Following loses a hand that is blurred or touches the other. Its arm still shows where it is."""
    regions = [pose.region for pose in frames[0].poses or ()]
    expected = max(len(frames[0].found), len(frames[-1].found))
    for before, hands in itertools.pairwise(frames[:-1]):
        if len(hands.found) < expected:
            hands.follow(before, FORWARDS)
        if len(hands.found) < expected:
            hands.poses = hands.poses_in(regions) or None
            hands.complete_arms()
    for earlier, later in itertools.pairwise(frames):
        link_nearest(earlier.found, later.found)
