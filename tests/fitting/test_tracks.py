from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from handmill.fitting.api import fit
from handmill.hand.camera import default_intrinsics, project
from handmill.hand.metrics import mpjpe, pa_mpjpe
from handmill.hand.model import load_model
from handmill.hand.prior import pose_corpus
from handmill.hand.skinning import pose_joints

MODEL, K = load_model(), default_intrinsics(1280, 720)


def motion(times, seed=0):
    """True joints and noisy keypoints of a right hand that turns, drifts and changes between two poses."""
    random = np.random.default_rng(seed)
    first, second = random.choice(pose_corpus(MODEL), 2)
    wave = np.sin(2 * times)[:, None]
    turn = Rotation.from_rotvec(wave * [0, 0.6, 0.2]) * Rotation.from_euler("xz", [90, 90], degrees=True)
    pose, betas = first + (second - first) * (wave + 1) / 2, np.tile(random.normal(0, 1, 10), (len(times), 1))
    joints = pose_joints(MODEL, turn.as_rotvec(), pose, betas, wave * [0.05, 0, 0.03] + [0, 0.08, 0.6])
    return joints, project(joints + random.normal(0, [0.0025, 0.0025, 0], joints.shape), K)


TIMES = np.arange(40) / 30
JOINTS, KEYPOINTS = motion(TIMES)


@cache
def usual():
    return fit(KEYPOINTS, False, K, track_id=7, timestamp=TIMES)


def jitter(fitted, joints):
    return np.linalg.norm(np.diff(fitted.joints_3d - joints, 2, axis=0), axis=-1).mean(axis=-1)


@pytest.mark.parametrize("fps", [5, 30])
def test_a_track_is_closer_to_the_truth_than_its_frames(fps):
    times = np.arange(40) / fps
    joints, keypoints = map(np.concatenate, zip(*(motion(times, seed) for seed in range(5)), strict=True))
    alone = fit(keypoints, False, K)
    tracked = fit(keypoints, False, K, track_id=np.arange(200) // 40, timestamp=np.tile(times, 5))
    assert pa_mpjpe(tracked.joints_3d, joints).mean() < 0.95 * pa_mpjpe(alone.joints_3d, joints).mean()


def test_a_long_track_has_one_shape_and_no_seams():
    times = np.arange(700) / 30
    joints, keypoints = motion(times)
    tracked = fit(keypoints, False, K, track_id=0, timestamp=times)
    assert len(np.unique(tracked.betas, axis=0)) == 1
    assert jitter(tracked, joints).max() < 0.5 * jitter(fit(keypoints, False, K), joints).mean()
    assert jitter(tracked, joints)[[254, 255, 510, 511]].max() < 3 * jitter(tracked, joints).mean()


def test_the_majority_decides_the_side():
    voted = fit(KEYPOINTS, np.arange(40) % 4 == 0, K, track_id=7, timestamp=TIMES)
    np.testing.assert_equal(voted.columns(), usual().columns())


def test_a_track_without_times_still_has_one_shape_also_in_3d():
    for fitted in (fit(KEYPOINTS, False, K, track_id=0), fit(joints_3d=JOINTS, is_left=False, track_id=0)):
        assert len(np.unique(fitted.betas, axis=0)) == 1
    assert mpjpe(fitted.joints_3d, JOINTS).mean() < 0.001


@settings(max_examples=8)
@given(st.permutations(range(70)))
def test_a_track_has_the_same_bits_in_any_order_and_company(order):
    _, others = motion(np.arange(30) / 5, seed=1)
    ids = np.r_[np.full(40, 7), np.repeat([3, -1, 9], 10)]
    times, keypoints = np.r_[TIMES, np.arange(30) / 5], np.r_[KEYPOINTS, others]
    mixed = fit(keypoints[order], False, K, track_id=ids[order], timestamp=times[order])
    back = np.argsort(order)
    np.testing.assert_equal(
        {name: column[back[:40]] for name, column in mixed.columns().items()}, usual().columns()
    )
    np.testing.assert_array_equal(mixed.vertices[back[50:60]], fit(others[10:20], False, K).vertices)


@pytest.mark.parametrize("gap_s", [0.1, 5])
def test_nothing_is_smoothed_across_a_gap(gap_s):
    def after_gap(seconds):
        return fit(
            KEYPOINTS, False, K, track_id=0, timestamp=np.r_[TIMES[:20], TIMES[20:] + seconds]
        ).joints_3d

    np.testing.assert_allclose(after_gap(gap_s), after_gap(100), atol=1e-5)
    assert np.abs(after_gap(gap_s) - usual().joints_3d).max() > 1e-3


def test_a_sudden_move_is_not_smeared():
    jump = np.where(TIMES[:, None, None] > 0.6, [150, 0], 0)
    fitted = fit(KEYPOINTS + jump, False, K, track_id=0, timestamp=TIMES)
    assert mpjpe(fitted.joints_2d, project(JOINTS, K) + jump).max() < 8


def test_a_frame_that_cannot_be_fitted_is_left_out_of_its_track():
    keypoints, others = KEYPOINTS.copy(), np.arange(40) != 12
    keypoints[12] = np.nan
    fitted = fit(keypoints, False, K, track_id=0, timestamp=TIMES)
    np.testing.assert_array_equal(fitted.valid, others)
    without = fit(keypoints[others], False, K, track_id=0, timestamp=TIMES[others])
    np.testing.assert_array_equal(fitted.vertices[others], without.vertices)


def test_a_correction_holds_and_spreads():
    truth, finger = project(JOINTS, K), [6, 7, 8]
    wrong = KEYPOINTS.copy()
    wrong[14:27, finger] += np.array([[10, 0], [20, 0], [30, 0]])
    corrected, confidence = wrong.copy(), np.ones((40, 21))
    corrected[20, finger], confidence[20, finger] = truth[20, finger], 100
    before, after = (
        mpjpe(fit(*given, track_id=0, timestamp=TIMES).joints_2d[:, finger], truth[:, finger])
        for given in ((wrong, False, K), (corrected, False, K, confidence))
    )
    assert after[20] < 3  # pixels; the track's one shape may leave a bone too short to reach
    assert (after[18:23] < 0.4 * before[18:23]).all()
