import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from handmill.detection.builtin.colours import unchanged
from handmill.detection.builtin.palms import SMALL_PALM, Window, find_palms
from handmill.detection.builtin.regions import Region
from handmill.detection.catalogue import BUILTIN
from handmill.detection.tracking import track_hands
from handmill.media.frame import Frame
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample

PASSING = BUILTIN.thresholds["min_confidence"]


def tracked(detector, pictures):
    frames = (Frame(index, index / 5, bgr) for index, bgr in enumerate(pictures))
    return [hands for _, hands in track_hands(detector, Path(), frames)]


def in_photo(detector, bgr):
    return [each.hand for each in tracked(detector, [bgr])[0]]


def clip(data, name, fps=5, count=None):
    video = probe(data / "videos" / name)
    return [frame.bgr for frame in read_frames(video, sample(video, fps)[:count])]


def errors(hand, truth):
    return np.linalg.norm(hand.keypoints - truth, axis=1) / np.ptp(truth, axis=0).max()


def wide_shot(*placed):
    """A grey 720p frame with each (photo, side, x, y) pasted in."""
    canvas = np.full((720, 1280, 3), 110, np.uint8)
    for bgr, side_px, x, y in placed:
        canvas[y : y + side_px, x : x + side_px] = cv2.resize(
            bgr, (side_px, side_px), interpolation=cv2.INTER_AREA
        )
    return canvas


def test_photos_give_one_hand_of_the_right_side_on_its_labels(detector, left_hands):
    for bgr, truth, _ in left_hands:
        (hand,) = in_photo(detector, bgr)
        assert hand.is_left
        assert errors(hand, truth).mean() < (0.06 if hand.confidence.mean() >= PASSING else 0.1)


@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
@pytest.mark.parametrize("mirror", [False, True])
def test_all_outputs_are_in_the_frames_axes(detector, left_hands, quarter_turns, mirror):
    bgr, truth, label = left_hands[0]
    joints_mm = np.array(label["joints3d_mm"])
    for _ in range(quarter_turns):
        truth = np.column_stack([truth[:, 1], bgr.shape[1] - 1 - truth[:, 0]])
        bgr, joints_mm = np.rot90(bgr), joints_mm[:, [1, 0, 2]] * [1, -1, 1]
    if mirror:
        bgr, joints_mm, truth = bgr[:, ::-1], joints_mm * [-1, 1, 1], truth * [-1, 1] + [bgr.shape[1] - 1, 0]
    (hand,) = in_photo(detector, np.ascontiguousarray(bgr))
    world, joints_mm = hand.world - hand.world.mean(axis=0), joints_mm - joints_mm.mean(axis=0)
    assert hand.is_left != mirror
    assert errors(hand, truth).mean() < 0.06
    assert np.corrcoef(world.ravel(), joints_mm.ravel())[0, 1] > 0.9
    assert hand.depth[0] == 0
    assert np.corrcoef(hand.depth, joints_mm[:, 2])[0, 1] > 0.5


def test_small_hands_of_several_people_are_each_found_once(detector, left_hands):
    corners = [(60, 80), (600, 330), (1100, 560), (900, 60)]
    placed = [(left_hands[row][0], 80, *corner) for row, corner in enumerate(corners)]
    hands = in_photo(detector, wide_shot(*placed))
    assert len(hands) == len(corners)
    for (bgr, truth, _), corner in zip(left_hands, corners, strict=False):
        assert min(errors(hand, truth * 80 / len(bgr) + corner).mean() for hand in hands) < 0.1


def test_a_hand_is_found_from_the_frame_in_which_it_appears(detector, left_hands):
    pictures = [wide_shot()] * 12 + [
        wide_shot((left_hands[0][0], 220, 500 + 9 * step, 250)) for step in range(12)
    ]
    assert [len(hands) for hands in tracked(detector, pictures)] == [0] * 12 + [1] * 12


def test_a_still_picture_keeps_its_hand_but_a_small_move_is_followed(detector, left_hands):
    pictures = [wide_shot((left_hands[0][0], 256, x, 200)) for x in (500, 500, 506)]
    (first,), (still,), (moved,) = tracked(detector, pictures)
    assert (still.hand.keypoints == first.hand.keypoints).all()
    assert (moved.hand.keypoints - first.hand.keypoints).mean(axis=0) == pytest.approx([6, 0], abs=3)


@pytest.mark.parametrize("mirror", [False, True])
def test_the_webcam_clip_is_one_track_of_one_side(detector, data, mirror):
    pictures = [
        cv2.flip(bgr, 1) if mirror else bgr for bgr in clip(data, "webcam_one_hand_dex.mp4", count=40)
    ]
    found = [[(each.track_id, each.hand.is_left) for each in hands] for hands in tracked(detector, pictures)]
    assert found == [[(0, mirror)]] * 40


def test_cars_give_nothing_that_would_pass(detector, data):
    hands = itertools.chain(*tracked(detector, clip(data, "no_hands_cars.mp4")))
    assert not [each for each in hands if each.hand.confidence.mean() >= PASSING]


def test_the_jugglers_small_hands_are_found(detector, data):
    found = tracked(detector, clip(data, "wide_small_hands_juggle.mp4", count=20))
    assert 20 <= sum(map(len, found)) <= 40


def test_threads_that_share_the_detector_get_the_same_hands(detector, data):
    pictures = clip(data, "asl/book.mkv")

    def keypoints(_):
        return [each.hand.keypoints.tolist() for hands in tracked(detector, pictures) for each in hands]

    with ThreadPoolExecutor(2) as pool:
        alone = pool.submit(keypoints, None).result()
        assert alone and list(pool.map(keypoints, range(2))) == [alone, alone]


def test_frames_stream_through_in_order_whatever_their_size(detector):
    read = []

    def frames():
        for index, shape in enumerate([(1, 1), (3, 700), (700, 3), *[(90, 160)] * 30]):
            read.append(index)
            yield Frame(index, index / 5, np.zeros((*shape, 3), np.uint8))

    for count, (frame, hands) in enumerate(track_hands(detector, Path(), frames())):
        assert (frame.index, hands) == (count, [])
        assert len(read) - count <= 20
    assert count == 32


def test_the_small_palm_network_sees_the_same_palm(detector, left_hands):
    bgr = wide_shot((left_hands[0][0], 200, 500, 250))
    windows = Window(Region(620, 330, 600), unchanged), Window(Region(620, 330, 400), unchanged, SMALL_PALM)
    usual, small = (find_palms(detector._networks, bgr, [window])[0] for window in windows)
    assert small.centre == pytest.approx(usual.centre, abs=0.15 * usual.side_px)
    assert small.side_px == pytest.approx(usual.side_px, rel=0.15)
