"""Which windows are searched, as the picture changes."""

import cv2
import numpy as np

from handmill.detection.builtin.palms import SIZES_PX, SMALL_PALM
from handmill.detection.builtin.schedule import SearchSchedule
from handmill.media.frame import Frame


def searches(pictures, **options):
    """The windows of each picture after the first."""
    first, *others = (Frame(index, index / 5, bgr) for index, bgr in enumerate(pictures))
    schedule = SearchSchedule(first, **options)
    return [schedule.next_windows(frame, [], []) for frame in others]


def scenery(seed):
    colours = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return cv2.resize(colours, (1280, 720), interpolation=cv2.INTER_NEAREST)


def test_a_cut_is_searched_whole_at_once():
    (window,) = searches([scenery(0)] * 9 + [scenery(1)])[-1]
    assert window.region.side_px == 1280


def test_a_sweeping_camera_is_searched_each_second_but_not_in_each_frame():
    counts = [len(windows) for windows in searches(map(scenery, range(31)))]
    assert sum(counts) <= 10
    assert all(any(counts[start : start + 5]) for start in range(26))


def test_a_small_change_gets_a_small_window_about_it():
    pictures = [scenery(0) for _ in range(60)]
    for bgr in pictures[40::2]:
        bgr[300:400, 900:1000] ^= 0x80
    windows = [window for each in searches(pictures)[39:] for window in each]
    assert len(windows) >= 3 and {window.network for window in windows} == {SMALL_PALM}
    assert all(np.abs(window.region.centre - (950, 350)).max() < 30 for window in windows)
    assert max(window.region.side_px / SIZES_PX[SMALL_PALM] for window in windows) <= 1280 / 192 + 1e-6
    assert all(window.network != SMALL_PALM for each in searches(pictures, thorough=True) for window in each)
