from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handmill.detection.protocol import Hand
from handmill.detection.tracking import track_hands
from handmill.media.frame import Frame

POSE = np.random.default_rng(0).uniform(0, 100, (21, 2))


def hand(x, is_left=False):
    return Hand(POSE + np.array([x, 0]), np.ones(21), is_left)


class Script:
    def __init__(self, hands_by_frame):
        self.hands_by_frame = hands_by_frame

    def detect(self, path, frames):
        yield from zip(frames, self.hands_by_frame, strict=True)


def ids(hands_by_frame, greys=None, step_s=0.2):
    greys = greys or [100] * len(hands_by_frame)
    frames = [Frame(i, i * step_s, np.full((36, 64, 3), grey, np.uint8)) for i, grey in enumerate(greys)]
    return [
        [each.track_id for each in hands] for _, hands in track_hands(Script(hands_by_frame), Path(), frames)
    ]


@pytest.mark.parametrize("second_is_left", [False, True])
def test_crossing_hands_keep_their_ids(second_is_left):
    script = [[hand(x), hand(350 - x, second_is_left)] for x in range(0, 351, 50)]
    assert ids(script) == [[0, 1]] * len(script)


def test_a_gap_a_cut_a_pause_or_a_leap_starts_a_new_track():
    assert ids([[hand(0)], [], [hand(0)]]) == [[0], [], [1]]
    assert ids([[hand(0)]] * 3, greys=[100, 104, 200]) == [[0], [0], [1]]
    assert ids([[hand(0)]] * 2, step_s=5) == [[0], [1]]
    assert ids([[hand(0)], [hand(600)]]) == [[0], [1]]


def test_a_track_survives_one_slip_of_side_but_never_passes_to_the_other_hand():
    right, left = [hand(0)], [hand(0, is_left=True)]
    assert ids([right, right, left, right]) == [[0]] * 4
    assert ids([right, right, left, left]) == [[0], [0], [0], [1]]
    assert ids([left, right, right]) == [[0], [1], [1]]
    assert ids([right, right, [hand(60, is_left=True)]]) == [[0], [0], [1]]


def test_missing_joints_do_not_pull_a_hand_from_its_track():
    seen = np.arange(21) > 8
    partial = Hand((POSE + np.array([900, 0])) * seen[:, None], seen, False)
    assert ids([[hand(0), hand(900)], [partial]]) == [[0, 1], [1]]


@given(st.lists(st.lists(st.tuples(st.integers(0, 500), st.booleans()), max_size=3), max_size=8))
def test_a_track_is_unbroken_and_has_a_majority_side(script):
    tracks = {}
    for frame, (places, found) in enumerate(
        zip(script, ids([[hand(*p) for p in f] for f in script]), strict=True)
    ):
        for (_, is_left), track_id in zip(places, found, strict=True):
            tracks.setdefault(track_id, []).append((frame, is_left))
    assert list(tracks) == list(range(len(tracks)))
    for track in tracks.values():
        frames, sides = np.array(track).T
        assert (np.diff(frames) == 1).all()
        assert np.mean(sides == sides[0]) > 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": np.zeros((21, 3))}, r"\(21, 2\), not \(21, 3\)"),
        ({"keypoints": np.full((21, 2), np.nan)}, "finite"),
        ({"confidence": np.full(21, 1.2)}, r"\[0, 1\]"),
        ({"confidence": np.zeros(21)}, "every joint"),
        ({"is_left": "left"}, "True or False"),
        ({"world": np.zeros((20, 3))}, "world"),
    ],
)
def test_a_faulty_hand_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Hand(**{"keypoints": POSE, "confidence": np.ones(21), "is_left": True} | change)
