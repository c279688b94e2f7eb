"""What `collect --motion` makes of scripted hands and of real ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from handmill.collection import extract
from handmill.hand.camera import project
from handmill.hand.model import load_model
from handmill.hand.skinning import pose_joints
from handmill.motion.contact import clearance_m
from handmill.motion.gaps import ABSENT, FILLED, LONGEST_GAP_S, SEEN, states
from handmill.motion.observations import LEFT, RIGHT, hand_length_m, observed
from handmill.motion.paths import Noise, Path, steadied
from handmill.motion.people import find_people
from handmill.stages import motion
from tests.collecting import collect
from tests.motion.scenes import FPS, MOTION, K, exported, film, hand, pair, sequences_of


def centres(arrays):
    return arrays["joints_3d"].mean(axis=2)


def test_the_file_has_the_documented_arrays_and_its_parameters_give_its_joints(tmp_path):
    [arrays] = sequences_of(tmp_path, pair, 1)
    shapes = {"source_uri": (), "frame_index": (20,), "timestamp": (20,), "state": (20, 2), "K": (3, 3)}
    shapes |= {"joints_3d": (20, 2, 21, 3), "joints_2d": (20, 2, 21, 2), "world_from_camera": (20, 4, 4)}
    assert {name: arrays[name].shape for name in shapes} == shapes
    assert (arrays["source_uri"], arrays["split"], arrays["camera"]) == ("scene.mp4", "train", "fixed")
    assert (arrays["state"] == SEEN).all() and (arrays["uncertainty_mm"] > 0).all()
    true = np.array([[joints for _, joints in pair(time_s)] for time_s in arrays["timestamp"]])
    assert np.linalg.norm(arrays["joints_3d"] - true, axis=-1).mean() < 0.015
    np.testing.assert_allclose(arrays["joints_2d"], project(arrays["joints_3d"], arrays["K"]), atol=1e-3)
    for side in (0, 1):
        turn, pose, shift = (arrays[name][:, side] for name in ("global_orient", "hand_pose", "translation"))
        joints = pose_joints(load_model(), turn, pose, np.tile(arrays["betas"], (20, 1)), shift, side == 0)
        np.testing.assert_allclose(joints, arrays["joints_3d"][:, side], atol=1e-5)


def test_short_gaps_are_filled_and_long_ones_stay_absent(tmp_path):
    [arrays] = sequences_of(tmp_path, lambda t: pair(t)[0.49 < t < 0.79 or 1.49 < t < 2.49 :], 3)
    assert arrays["state"][:, 0].tolist() == [1] * 10 + [2] * 6 + [1] * 14 + [0] * 20 + [1] * 10
    assert (np.isnan(arrays["joints_3d"]).any(axis=(2, 3)) == (arrays["state"] == ABSENT)).all()
    assert np.abs(centres(arrays)[12, 0] - pair(0.6)[0][1].mean(axis=0)).max() < 0.02
    assert arrays["uncertainty_mm"][12, 0] > arrays["uncertainty_mm"][5, 0] + 5


@given(st.lists(st.booleans(), min_size=1, max_size=60), st.floats(0.01, 1))
def test_a_frame_is_filled_only_between_two_near_ones_that_are_seen(is_seen, step_s):
    state = states(np.array(is_seen), step_s * np.arange(len(is_seen)))
    seen = np.flatnonzero(is_seen)
    assert (np.flatnonzero(state == SEEN) == seen).all()
    for frame in np.flatnonzero(state == FILLED):
        assert (seen[seen > frame].min() - seen[seen < frame].max()) * step_s < LONGEST_GAP_S + 1e-5


def test_nothing_jumps_between_parts_or_windows(tmp_path, monkeypatch):
    (tmp_path / "whole").mkdir()
    [whole] = sequences_of(tmp_path / "whole", pair, 3)
    monkeypatch.setattr(extract, "PART_S", 1)
    monkeypatch.setattr(motion, "WINDOW_FRAMES", 17)
    [pieces] = sequences_of(tmp_path, pair, 3)
    difference = pieces["joints_3d"] - whole["joints_3d"]
    assert np.abs(difference).max() < 0.005 and np.abs(np.diff(difference, axis=0)).max() < 0.0005


def test_nothing_is_joined_across_a_cut(tmp_path):
    first, second = sequences_of(tmp_path, lambda t: [hand(False, 0, z=0.5 if t < 0.99 else 1)], 1, 1)
    assert (first["shot"], second["shot"], second["frame_index"][0]) == (0, 1, FPS)
    assert np.ptp(centres(first)[:, 1, 2]) < 0.01 and np.ptp(centres(second)[:, 1, 2]) < 0.02


def test_each_of_two_people_keeps_their_own_hands(tmp_path):
    def two(t):
        hands = [hand(left, x + (0.12 if left else -0.12), z=1.4) for x in (-0.45, 0.45) for left in (1, 0)]
        return [each for at, each in enumerate(hands) if not 0.3 + 0.4 * at < t < 1 + 0.4 * at]

    people = sequences_of(tmp_path, two, 3)
    assert len(people) == 2
    for arrays, x in zip(people, (-0.45, 0.45), strict=True):
        assert np.nanmax(np.abs(centres(arrays)[..., 0] - [x + 0.12, x - 0.12])) < 0.05


def test_bodies_tell_whose_the_hands_are_and_their_arms_are_kept(tmp_path):
    hands = [hand(True, -0.1, z=1.2), hand(False, 0.1, z=1.2)]
    left_wrist, right_wrist = (project(joints, K)[0] for _, joints in hands)
    one = [(100, 60), (40, 60), (110, 120), (30, 120), left_wrist, (30, 200)]
    other = [(280, 60), (220, 60), (290, 120), (210, 120), (290, 200), right_wrist]
    bodies = np.dstack([np.array([one, other]), np.ones((2, 6))])
    first, second = sequences_of(
        tmp_path, lambda _: hands, 1, bodies=lambda t: bodies[:: 1 if t < 0.5 else -1]
    )
    assert (first["state"] == [SEEN, ABSENT]).all() and (second["state"] == [ABSENT, SEEN]).all()
    np.testing.assert_allclose(
        first["arms_2d"][:, 0], np.tile([one[0], one[2], one[4]], (FPS, 1, 1)), atol=1e-3
    )


@pytest.mark.parametrize(("known_side", "side"), [(-1, RIGHT), (LEFT, LEFT)])
def test_one_corrected_hand_settles_the_side_of_its_whole_track(known_side, side):
    """A sure right hand goes on as a doubtful left one."""
    joints, frames = np.tile(hand(False, 0)[1], (60, 1, 1)), np.arange(60)
    chances = {"left_probability": np.where(frames < 40, 0, 0.55), "confidence": 0.9}
    hands = observed(joints, project(joints, K), frame=frames, track=frames >= 40, **chances)
    hands["known_side"][50] = known_side
    [person] = find_people(hands, frames / FPS, [])
    assert (person.hands[side, 40:] == frames[40:]).all()


def test_a_stray_distance_goes_and_a_fast_sign_stays(tmp_path):
    def waving(t):
        _, joints = hand(False, 0.06 * np.sin(2 * np.pi * 3 * t))
        return [(False, joints + 0.4 * joints.mean(axis=0) * (0.99 < t < 1.06))]

    [arrays] = sequences_of(tmp_path, waving, 2)
    x, _, z = centres(arrays)[:, 1].T
    assert np.ptp(z) < 0.05  # of 0.28
    assert x.std() > 0.92 * 0.06 / np.sqrt(2)


def test_a_doubtful_hand_is_no_further_than_the_sure_ones_around_it():
    time_s, is_doubtful = np.arange(60) / 30, np.arange(60) < 12
    centre = np.column_stack([0 * time_s, 0 * time_s, np.where(is_doubtful, 2, 1)])
    seen = Path(centre, np.tile(np.eye(3), (60, 1, 1)), np.zeros((60, 30)), np.where(is_doubtful, 24.0, 9))
    path = steadied(seen, np.zeros(60, bool), np.ones(60, bool), time_s, Noise())
    assert path.centre[:, 2].max() < 1.3 and np.abs(np.diff(path.centre[:, 2])).max() < 0.03


def test_a_wrist_that_twists_to_and_fro_keeps_its_swing(tmp_path):
    def twisting(t):
        turn = Rotation.from_rotvec([0, 0, 0.5 * np.sin(2 * np.pi * 2.5 * t)])
        return [(False, turn.apply(hand(False, 0, z=0)[1]) + np.array([0, 0, 0.7]))]

    [arrays] = sequences_of(tmp_path, twisting, 2)
    x, y, _ = (arrays["joints_3d"][:, 1, 9] - arrays["joints_3d"][:, 1, 0]).T
    assert np.arctan2(x, -y).std() > 0.9 * 0.5 / np.sqrt(2)


@pytest.mark.parametrize(("x", "size", "touches"), [(0.1, 1.07, True), (0.02, 1, True), (0.02, 1.5, False)])
def test_hands_that_meet_touch_and_do_not_pass_through_each_other(tmp_path, x, size, touches):
    """A larger hand seems nearer: by 5 cm, which is an error, or by 23 cm, which is a hand in front."""
    [arrays] = sequences_of(tmp_path, lambda _: [hand(True, x / 2), hand(False, -x / 2, size=size)], 1)
    gaps_m = clearance_m(load_model(), arrays["joints_3d"])
    assert (arrays["touching"] == touches).all()
    assert gaps_m.min() > -0.004 and (gaps_m.max() < 0.007 if touches else gaps_m.min() > 0.1)


def test_a_known_hand_length_sets_the_scale(tmp_path):
    [usual] = sequences_of(tmp_path, pair, 1)
    collect([tmp_path / "scene.mp4"], tmp_path / "out", hand_length_mm=200)
    [large] = exported(tmp_path / "out")
    np.testing.assert_allclose(hand_length_m(large["joints_3d"]), 0.2, atol=0.002)
    ratio = centres(large)[..., 2].mean() / centres(usual)[..., 2].mean()
    assert ratio == pytest.approx(0.2 / hand_length_m(usual["joints_3d"]).mean(), rel=0.02)


def test_episodes_end_at_pauses_and_absences_and_carry_their_text(tmp_path):
    def reaching(t):
        return [] if 2.99 < t < 3.99 else [hand(False, 0.15 * np.cos(np.pi * t / 1.5))]

    cues = [("00.200", "01.200", "reach <b>out</b>"), ("01.800", "02.500", "and back")]
    lines = (f"00:00:{start} --> 00:00:{end}\n{text}\n" for start, end, text in cues)
    (tmp_path / "scene.vtt").write_text("\n".join(["WEBVTT\n", *lines]))
    [arrays] = sequences_of(tmp_path, reaching, 5)
    assert arrays["episode_frames"].tolist() == [[0, 30], [30, 60], [80, 100]]
    assert arrays["episode"][[0, 30, 70, 80]].tolist() == [0, 1, -1, 2]
    assert arrays["episode_text"].tolist() == ["reach out", "and back", ""]
    assert arrays["text_times"].tolist() == [[0.2, 1.2], [1.8, 2.5]]


def test_the_filters_punch_no_holes_and_the_samples_are_still_written(tmp_path):
    summary = collect([film(tmp_path, "a", 1)], tmp_path / "out", **MOTION | {"max_per_video": 3})
    assert summary.kept == 3
    assert collect([tmp_path / "a.mp4"], tmp_path / "out", min_size_px=1000).kept == 0
    [arrays] = exported(tmp_path / "out")
    assert (arrays["state"] == SEEN).all()


def test_real_hands_keep_their_sides_through_a_crossing(data, tmp_path):
    collect([data / "faults/crossing.mp4"], tmp_path / "out", motion=True)
    [arrays] = exported(tmp_path / "out")
    assert (arrays["state"] != ABSENT).all()
    apart = np.diff(arrays["joints_2d"].mean(axis=2)[..., 0])[:, 0]
    assert apart[0] * apart[-1] < 0
    assert np.linalg.norm(np.diff(centres(arrays), axis=0), axis=-1).max() < 0.02
    assert clearance_m(load_model(), arrays["joints_3d"]).min() > -0.006
