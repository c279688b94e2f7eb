import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from handmill.detection.catalogue import CALIBRATIONS
from handmill.errors import UsageError
from handmill.fitting import paper
from handmill.fitting.api import fit
from handmill.fitting.files import fit_file
from handmill.hand.camera import default_intrinsics, image_vertices, project
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.metrics import mpjpe, pa_mpjpe
from handmill.hand.model import load_model
from handmill.hand.prior import CORPUS, pose_corpus
from handmill.hand.skeleton import TIPS
from handmill.hand.skinning import pose_hand, pose_joints

MODEL, HANDS = load_model(), 120
K = default_intrinsics(1280, 720)
LEFT = np.arange(HANDS) % 3 == 0
_random = np.random.default_rng(0)
JOINTS = pose_joints(
    MODEL,
    Rotation.random(HANDS, 1).as_rotvec(),
    _random.choice(pose_corpus(MODEL), HANDS),
    _random.normal(0, 0.7, (HANDS, 10)),
    _random.uniform([-0.2, -0.1, 0.5], [0.2, 0.1, 0.9], (HANDS, 3)),
    LEFT,
)
EXACT = project(JOINTS, K)
NOISY = project(JOINTS + _random.normal(0, [0.0025, 0.0025, 0], JOINTS.shape), K)


@cache
def usual():
    return fit(NOISY, LEFT, K)


def error_mm(fitted, joints=JOINTS):
    return 1000 * pa_mpjpe(fitted.joints_3d, joints).mean()


def assert_same(a, b, rows=slice(None), other_rows=slice(None)):
    for name, column in a.columns().items():
        np.testing.assert_array_equal(column[rows], getattr(b, name)[other_rows], err_msg=name)


def test_exact_keypoints_are_met_and_the_hand_is_where_it_was():
    fitted = fit(EXACT, LEFT, K)
    assert fitted.valid.all()
    assert np.median(fitted.reprojection_error) < 0.5
    assert error_mm(fitted) < 4.5
    assert np.median(mpjpe(fitted.joints_3d, JOINTS)) < 0.05


def test_stored_parameters_reproduce_the_joints_and_vertices():
    fitted = usual()
    mesh = pose_hand(MODEL, fitted.global_orient, fitted.hand_pose, fitted.betas, fitted.translation, LEFT)
    np.testing.assert_array_equal(mesh.joints, fitted.joints_3d)
    np.testing.assert_array_equal(project(mesh.joints, fitted.K), fitted.joints_2d)
    np.testing.assert_array_equal(image_vertices(mesh.vertices, fitted.K), fitted.vertices)


def test_a_mirrored_picture_gives_the_mirrored_hand():
    flipped = fit([1279, 0] + NOISY * [-1, 1], ~LEFT, K)
    np.testing.assert_allclose(flipped.joints_3d * [-1, 1, 1], usual().joints_3d, atol=1e-4)


def test_resolution_changes_neither_the_hand_nor_its_scores():
    larger = fit(3 * NOISY, LEFT, K * [[3], [3], [1]])
    np.testing.assert_allclose(larger.joints_3d, usual().joints_3d, atol=2e-4)
    np.testing.assert_allclose(larger.reprojection_error, usual().reprojection_error, atol=0.02)


@given(st.lists(st.integers(0, HANDS - 1), min_size=1, max_size=40))
def test_a_hand_has_the_same_bits_in_any_batch(rows):
    assert_same(usual(), fit(NOISY[rows], LEFT[rows], K), rows)


def test_threads_and_many_batches_change_nothing():
    rows = np.arange(1500) % HANDS
    with ThreadPoolExecutor(3) as pool:
        for fitted in pool.map(lambda _: fit(NOISY[rows], LEFT[rows], K), range(3)):
            assert_same(usual(), fitted, rows)


@pytest.mark.parametrize(
    "bad",
    [
        np.full((21, 2), np.nan),
        np.full((21, 2), np.inf),
        np.zeros((21, 2)),
        np.full((21, 2), 300.0),
        np.linspace([100, 200], [400, 300], 21),
        np.where(np.arange(21)[:, None] % 8 == 0, NOISY[0], np.nan),
        NOISY[0] * 1e30,
    ],
    ids=["NaN", "infinite", "zero", "one point", "collinear", "three joints", "huge"],
)
def test_a_hopeless_hand_is_invalid_and_spoils_no_other(bad):
    fitted = fit(np.insert(NOISY[:20], 5, bad, axis=0), np.insert(LEFT[:20], 5, False), K)
    assert not fitted.valid[5]
    assert np.isnan(fitted.vertices[5]).all()
    assert_same(usual(), fitted, slice(20), np.arange(21) != 5)


@given(
    st.integers(0, 2**32),
    st.sampled_from(
        ["keypoints", "confidence", "depth", "world", "spread", "left_probability", "K", "timestamp"]
    ),
)
def test_wild_numbers_in_one_track_give_no_error_and_leave_the_rest_alone(seed, name):
    random = np.random.default_rng(seed)
    inputs = {
        "keypoints": NOISY[:12].copy(),
        "confidence": np.ones((12, 21)),
        "depth": np.full((12, 21), np.nan),
        "world": np.full((12, 21, 3), np.nan),
        "spread": np.full((12, 21, 2), np.nan),
        "left_probability": np.full(12, np.nan),
        "K": np.tile(K.astype(float), (12, 1, 1)),
        "timestamp": np.arange(12) / 30,
    }
    wild = inputs[name][6:]
    values = random.choice([0, -1, np.nan, np.inf, 1e-30, 1e-3, 1e3, 1e6, 1e30], wild.shape)
    np.copyto(wild, values * random.random(wild.shape), where=random.random(wild.shape) < random.random())
    fitted = fit(is_left=LEFT[:12], track_id=np.arange(12) // 6 - 1, **inputs)
    assert_same(usual(), fitted, slice(6), slice(6))
    assert all(np.isfinite(column[fitted.valid]).all() for column in fitted.columns().values())


def test_all_ways_to_leave_a_joint_out_agree():
    missing = np.random.default_rng(1).random((HANDS, 21)) < 0.15
    fitted = fit(np.where(missing[..., None], np.nan, NOISY), LEFT, K)
    assert_same(fitted, fit(np.where(missing[..., None], 0, NOISY), LEFT, K))
    assert_same(fitted, fit(NOISY + 99 * missing[..., None], LEFT, K, ~missing))
    assert error_mm(fitted) < error_mm(usual()) + 1.5
    assert fitted.uncertainty_mm.mean() > usual().uncertainty_mm.mean()


def test_a_stray_joint_hardly_bends_the_hand_but_shows_in_the_error():
    stray = NOISY.copy()
    stray[np.arange(HANDS), np.arange(HANDS) % 21] += 100
    fitted = fit(stray, LEFT, K)
    assert error_mm(fitted) < error_mm(usual()) + 1
    assert fitted.reprojection_error.min() > usual().reprojection_error.max()


@pytest.mark.parametrize("hint", ["depth", "world"])
def test_the_detectors_depth_helps(hint):
    relative = JOINTS - JOINTS[:, :1]
    hints = {"depth": relative[..., 2] * K[0, 0] / JOINTS[:, :1, 2], "world": relative}
    assert error_mm(fit(NOISY, LEFT, K, **{hint: hints[hint]})) < 0.9 * error_mm(usual())


def test_naming_the_detector_brings_the_fingertips_back_to_the_fingers_ends():
    seen = project(CALIBRATIONS["builtin"].points(JOINTS), K)
    plain, corrected = (fit(seen, LEFT, K, detector=name) for name in (None, "builtin"))
    short, right = (mpjpe(each.joints_2d[:, TIPS], EXACT[:, TIPS]).mean() for each in (plain, corrected))
    assert right < 0.4 * short
    assert corrected.reprojection_error.mean() < 1.5


def test_scattered_points_score_worse_than_hands():
    junk = fit(np.random.default_rng(2).uniform(300, 450, (60, 21, 2)), False, K)
    for score in ("reprojection_error", "uncertainty_mm", "implausibility"):
        assert np.nanmedian(getattr(junk, score)) > np.percentile(getattr(usual(), score), 95), score


def test_3d_joints_are_met_without_a_camera_and_one_without_confidence_is_ignored():
    joints, confidence = JOINTS.copy(), np.ones(21)
    joints[:, 6], confidence[6] = 5, 0
    fitted = fit(joints_3d=joints, is_left=LEFT, confidence=confidence)
    assert 1000 * mpjpe(fitted.joints_3d, JOINTS).mean() < 0.6
    assert np.isnan(fitted.joints_2d).all()
    np.testing.assert_allclose(fitted.vertices[:, MODEL.tips], fitted.joints_3d[:, TIPS], atol=1e-6)
    assert np.abs(fit(joints_3d=JOINTS, is_left=LEFT, K=K).joints_2d - EXACT).mean() < 1


def test_a_models_own_poses_are_its_prior():
    angles = np.random.default_rng(3).normal(np.tile([1.0, 0, 0, 1, 0, 1], 5), 0.1, (50, 30))
    fists = replace(MODEL, poses=pose_from_angles(finger_axes(MODEL), angles))
    fist = project(
        pose_joints(fists, np.array([[1.2, 0, 0]]), fists.poses[:1], np.zeros((1, 10)), JOINTS[:1, 0]), K
    )
    assert fit(fist, False, K, model=fists).reprojection_error < 1
    assert fit(NOISY, LEFT, K, model=fists).implausibility.mean() > 2 * usual().implausibility.mean()


def test_a_file_in_manos_layout_is_fitted_with_its_pose_correctives(data):
    path = data / "mano_layout" / "stand_in_right.pkl"
    mano = load_model(path)
    joints = pose_joints(mano, np.ones((30, 3)), mano.poses[:30], np.zeros((30, 10)), JOINTS[:30, 0])
    assert 1000 * mpjpe(fit(joints_3d=joints, is_left=False, model=str(path)).joints_3d, joints).mean() < 2
    assert np.median(fit(project(joints, K), False, K, model=path).reprojection_error) < 2


def test_the_papers_solver_gets_left_hands_as_right_ones(monkeypatch):
    fit_paper = paper.fit_paper
    monkeypatch.setattr(paper, "fit_paper", lambda *arguments: fit_paper(*arguments, steps=(10, 60)))
    right, left = (fit(keypoints, side, K, solver="paper") for keypoints, side in _both_sides())
    assert right.valid.tolist() == [True, False]
    assert right.reprojection_error[0] < 15
    np.testing.assert_allclose(left.joints_3d * [-1, 1, 1], right.joints_3d, atol=2e-3)


def _both_sides():
    keypoints = np.stack([EXACT[1], np.full((21, 2), np.nan)])
    return (keypoints, False), ([1279, 0] + keypoints * [-1, 1], True)


@pytest.mark.parametrize("name", ["ge2019", "nyu"])
def test_real_hands_that_the_prior_has_not_seen(data, name):
    poses = np.load(data / "joints3d" / f"{name}.npz")
    rows = poses["subject"] == 1 if name == "nyu" else slice(None)
    joints = poses["joints_mm"][rows][:: 10 if name == "nyu" else 1] / 1000
    noisy = project(joints + np.random.default_rng(4).normal(0, [0.0025, 0.0025, 0], joints.shape), K)
    unseen = replace(MODEL, poses=pose_corpus(MODEL)[np.load(CORPUS)["source"] != "nyu1"])
    fitted = fit(noisy, name == "ge2019", K, model=unseen)
    errors = 1000 * pa_mpjpe(fitted.joints_3d, joints)
    assert errors.mean() < 7.5
    assert fitted.uncertainty_mm.mean() == pytest.approx(errors.mean(), rel=0.25)
    surest, _, _, least_sure = np.array_split(errors[fitted.uncertainty_mm.argsort()], 4)
    assert least_sure.mean() > 1.1 * surest.mean()


def test_a_small_videos_camera_is_guessed_as_for_a_whole_view():
    photo, video = (fit(NOISY[:1] / 4, False, image_size=(320, 180), timestamp=at) for at in (None, 0))
    assert video.K[0, 0, 0] == pytest.approx(K[0, 0] / 4)
    assert photo.K[0, 0, 0] > video.K[0, 0, 0]


def test_lists_other_types_and_no_hands_are_accepted():
    assert_same(usual(), fit(NOISY[1:3].tolist(), 0, image_size=(1280, 720)), slice(1, 3))
    assert fit(NOISY[:2].astype(np.float16), LEFT[:2], image_size=[[1280, 720]] * 2).valid.all()
    assert fit([], [], K, confidence=[]).vertices.shape == (0, 778, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": NOISY[0]}, r"\(N, 21, 2\), not \(21, 2\)"),
        ({"keypoints": JOINTS}, r"\(N, 21, 2\), not \(120, 21, 3\)"),
        ({"keypoints": [[1, 2], [3]]}, "different lengths"),
        ({"keypoints": None}, "either keypoints"),
        ({"keypoints": None, "joints_3d": 1000 * JOINTS}, "metres"),
        ({"is_left": LEFT[:5]}, r"\(120,\), not \(5,\)"),
        ({"is_left": "left"}, "numbers"),
        ({"is_left": None}, "is_left"),
        ({"K": np.eye(4)}, r"\(120, 3, 3\), not \(4, 4\)"),
        ({"K": K.T}, "transposed"),
        ({"K": None}, "image_size"),
        ({"confidence": np.ones(HANDS)}, r"\(120, 21\), not \(120,\)"),
        ({"solver": "slow"}, "'fast' or 'paper'"),
        ({"detector": "mine"}, "'builtin'"),
        ({"device": "tpu"}, "'cuda'"),
        ({"device": "cuda:99"}, "no GPU"),
        ({"device": "cuda:99", "solver": "paper"}, "no GPU"),
    ],
)
def test_unusable_calls_say_what_was_expected(change, message):
    with pytest.raises(UsageError, match=message):
        fit(**{"keypoints": NOISY, "is_left": LEFT, "K": K} | change)


def test_importing_fit_loads_neither_torch_nor_numba():
    code = "import sys; from handmill import fit; sys.exit(bool({'torch', 'numba'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_file_is_fitted_to_a_file(tmp_path):
    np.savez(tmp_path / "in.npz", keypoints=NOISY, is_left=LEFT, image_size=[1280, 720], notes=np.arange(3))
    fit_file(tmp_path / "in.npz", tmp_path / "new" / "out")
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["out"]
    np.testing.assert_equal(dict(np.load(tmp_path / "new" / "out")), usual().columns())


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot read"),
        (lambda path: path.write_text("keypoints"), "cannot read"),
        (lambda path: np.savez(path, keypoints=np.array([{}])), "plain arrays"),
        (lambda path: np.savez(path, points=NOISY), "only: points"),
        (lambda path: np.savez(path, keypoints=NOISY, K=K), "is_left"),
    ],
)
def test_an_unusable_file_leaves_the_old_output(tmp_path, write, message):
    write(tmp_path / "in.npz")
    (tmp_path / "out.npz").write_text("earlier")
    with pytest.raises(UsageError, match=message):
        fit_file(tmp_path / "in.npz", tmp_path / "out.npz")
    assert (tmp_path / "out.npz").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} <= {"in.npz", "out.npz"}
