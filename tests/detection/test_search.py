"""What the built-in detector finds over time, in odd colours and from the body, and with which side."""

import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.detection.builtin import scan
from handmill.detection.builtin.colours import skin_hued
from handmill.detection.builtin.detector import BuiltinDetector
from handmill.detection.builtin.frame_hands import FrameHands
from handmill.detection.builtin.weights import LANDMARKS, PALM, weights_folder
from handmill.media.frame import Frame
from handmill.media.probing import probe
from handmill.media.video import read_frames, sample


def frames_of(path, fps=5):
    return read_frames(video := probe(path), sample(video, fps))


def hands_by_frame(detector, frames):
    """Each frame's hands, from the picture's left to its right."""
    return {
        frame.index: sorted(hands, key=lambda hand: hand.keypoints[:, 0].mean())
        for frame, hands in detector.detect(Path(), frames)
    }


@pytest.fixture(scope="module")
def cups(detector, data):
    """A person who faces the camera moves cups, often with a hand edge-on."""
    return {
        fps: hands_by_frame(detector, frames_of(data / "videos" / "object_cups.mp4", fps)) for fps in (5, 30)
    }


def test_a_higher_frame_rate_loses_no_hand(cups):
    assert all(len(cups[30][index]) >= len(hands) for index, hands in cups[5].items())
    assert sum(bool(cups[30][index]) for index in range(17, 86)) > 55


def test_sides_hold_and_no_hand_is_found_twice(cups):
    assert max(sum(hand.confidence.mean() > 0.1 for hand in hands) for hands in cups[30].values()) == 2
    pairs = {index: [hand.is_left for hand in hands] for index, hands in cups[30].items() if len(hands) == 2}
    assert Counter(map(tuple, pairs.values()))[False, True] > 0.85 * len(pairs) > 100
    assert cups[30][245][-1].is_left


def test_a_first_person_left_hand_stays_left(detector, data):
    found = hands_by_frame(detector, frames_of(data / "truth/egodex/media/basic_pick_and_place_0.mp4"))
    mistaken = [hands[0] for hands in found.values() if not hands[0].is_left]
    assert len(mistaken) < 0.2 * len(found)
    assert all(hand.confidence.mean() < detector.info.thresholds["min_confidence"] for hand in mistaken)


@pytest.mark.parametrize("name", ["blue", "infrared"])
def test_hands_without_the_colour_of_skin_are_found(detector, data, name):
    plain, odd = (
        hands_by_frame(detector, frames_of(data / "faults" / f"{each}.mp4")) for each in ("plain", name)
    )
    gaps_px = [
        np.abs(hand.keypoints - plain[index][0].keypoints).mean() for index in odd for hand in odd[index]
    ]
    assert np.median(gaps_px) < 3
    assert 9 <= np.count_nonzero(np.array(gaps_px) < 13) <= 10


@given(st.permutations([0, 1, 2]))
def test_every_hue_becomes_that_of_skin(channels):
    skin = np.full((8, 8, 3), (140, 180, 255), np.uint8)
    assert (skin_hued(np.ascontiguousarray(skin[..., channels])) == skin).all()


def test_a_bowed_head_is_no_hand(detector, data):
    found = hands_by_frame(detector, frames_of(data / "truth/wild/media/yt_e3EPhrGbw_8.mp4"))
    heights_px = [hand.keypoints[:, 1].mean() for hands in found.values() for hand in hands]
    assert len(heights_px) > 8
    assert min(heights_px) > 800


def test_the_body_alone_leads_to_both_hands_and_their_sides(detector, data):
    hands = FrameHands(
        detector._networks, next(frames_of(data / "videos" / "sign_studio_9frames_with_openpose.mp4"))
    )
    hands.search_arms()
    right, left = sorted(hands.found, key=lambda each: each.detection.keypoints[0, 0])
    assert right.arm_evidence < 0 < left.arm_evidence


def test_a_folder_without_the_pose_networks_serves_under_another_hash(detector, left_hands, tmp_path, caplog):
    for name in (PALM, LANDMARKS):
        shutil.copy(weights_folder() / name, tmp_path)
    limited = BuiltinDetector(weights=tmp_path)
    wide = cv2.copyMakeBorder(left_hands[0][0], *[150] * 4, cv2.BORDER_REPLICATE)
    assert len(hands_by_frame(limited, [Frame(0, 0, wide)])[0]) == 1
    assert limited.info.sha256 != detector.info.sha256
    assert "from its body" in caplog.text


def test_a_moving_hand_is_measured_afresh_however_doubtful(detector, left_hands):
    blurred = cv2.GaussianBlur(left_hands[0][0], (0, 0), 5)
    pictures = [
        cv2.copyMakeBorder(blurred, 50, 50, 50 + x, 80 - x, cv2.BORDER_REPLICATE) for x in (0, 7, 14, 21)
    ]
    found = hands_by_frame(detector, [Frame(index, index / 5, bgr) for index, bgr in enumerate(pictures)])
    steps_px = np.diff([hand.keypoints[:, 0] for (hand,) in found.values()], axis=0)
    assert steps_px.mean() == pytest.approx(7, abs=2)
    assert np.ptp(steps_px, axis=1).min() > 0.5


@pytest.mark.parametrize("fps", [5, 29.97, 1000])
def test_the_frames_held_back_fit_the_memory_limit(detector, monkeypatch, fps):
    black, read = np.zeros((90, 160, 3), np.uint8), []
    monkeypatch.setattr(scan, "_HELD_BYTES", 12 * black.nbytes)
    frames = (read.append(index) or Frame(index, index / fps, black) for index in range(100))
    ahead = {frame.index: len(read) - frame.index for frame, _ in detector.detect(Path(), frames)}
    assert list(ahead) == list(range(100))
    assert max(ahead.values()) <= 2 * 12
