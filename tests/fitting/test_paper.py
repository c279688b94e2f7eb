import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from benchmarks.fitting_peers import SmplxFit
from handmill.fitting.paper import PaperFit, angle_clusters, axis_angles, fit_paper
from handmill.hand.camera import default_intrinsics, project
from handmill.hand.metrics import mpjpe, pa_mpjpe
from handmill.hand.model import load_model
from handmill.hand.prior import pose_corpus
from handmill.hand.skinning import pose_joints

MODEL, HANDS = load_model(), 12
K = np.tile(default_intrinsics(1280, 720), (HANDS, 1, 1))
SEEN = np.ones((HANDS, 21))


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def joints():
    random = np.random.default_rng(0)
    orient, poses = Rotation.random(HANDS, 1).as_rotvec(), random.choice(pose_corpus(MODEL), HANDS)
    return pose_joints(
        MODEL, orient, poses, np.zeros((HANDS, 10)), random.normal((0, 0, 0.6), 0.05, (HANDS, 3))
    )


def test_keypoints_give_the_3d_hand(joints):
    keypoints = project(joints, K)
    fitted = pose_joints(MODEL, *fit_paper(MODEL, keypoints, SEEN, K))
    assert np.median(mpjpe(project(fitted, K), keypoints)) < 2
    assert np.median(pa_mpjpe(fitted, joints)) < 0.006
    assert np.median(mpjpe(fitted, joints)) < 0.03


def test_3d_joints_of_a_larger_hand_are_met_by_the_stored_parameters(joints):
    fitted = pose_joints(MODEL, *fit_paper(MODEL, 1.15 * joints, SEEN, None))
    assert mpjpe(fitted, 1.15 * joints).mean() < 0.002


def test_neither_the_batch_nor_a_missing_joint_changes_a_hand(joints):
    keypoints, confidence = project(joints, K), SEEN.copy()
    confidence[:, [0, 8]] = 0
    whole = fit_paper(MODEL, keypoints, confidence, K, steps=(20, 40))
    keypoints[:, [0, 8]] = np.nan
    part = fit_paper(MODEL, keypoints[9:], confidence[9:], K[9:], steps=(20, 40))
    np.testing.assert_allclose(
        pose_joints(MODEL, *part), pose_joints(MODEL, *whole)[9:], atol=1e-5, equal_nan=False
    )


def test_the_first_stage_moves_only_camera_and_orientation(joints):
    fit = PaperFit(MODEL, project(joints, K), SEEN, K, "cpu")
    before = fit.rigid_energy().sum()
    fit.run(100, 0)
    assert fit.rigid_energy().sum() < before / 2
    assert not fit.logits.any()
    assert not fit.betas.any()


def test_the_energy_has_the_terms_and_weights_of_the_paper(joints):
    keypoints = project(joints, K)
    fit = PaperFit(MODEL, keypoints, SEEN, K, "cpu")
    with torch.no_grad():
        fit.betas += 0.5
        fit.logits[..., 0] = 100
    pixels = project(pose_joints(MODEL, *fit.parameters()), K)
    ours, theirs = (
        192 / np.ptp(keypoints, axis=1).max(1)[:, None, None] * each for each in (pixels, keypoints)
    )
    mask = np.array([2.5, 1, 1, 1, 1.7, *[0.7, 1, 1, 1.7] * 4])
    parents = [0 if joint % 4 == 1 else joint - 1 for joint in range(1, 21)]
    lengths = [np.linalg.norm(each[:, 1:] - each[:, parents], axis=2) for each in (ours, theirs)]
    clusters = angle_clusters(MODEL)
    expected = (
        np.square(mask[:, None] * (ours - theirs)).sum((1, 2))
        + np.abs(lengths[0] - lengths[1]).sum(1)
        + 0.1 * np.square(clusters[:, 0] - clusters.mean(1)).sum()
        + 1000 * 10 * 0.5**2
    )
    np.testing.assert_allclose(fit.energy().detach().numpy(), expected, rtol=1e-4)


def test_skinning_the_joints_alone_equals_the_full_mesh_in_smplx(joints):
    ours, theirs = PaperFit(MODEL, project(joints, K), SEEN, K, "cpu"), SmplxFit(MODEL, project(joints, K), K)
    torch.testing.assert_close(ours.rigid_energy(), theirs.rigid_energy(), rtol=1e-3, atol=0)
    torch.testing.assert_close(ours.energy(), theirs.energy(), rtol=1e-3, atol=0)


def test_euler_angles_become_the_same_rotations():
    euler = np.random.default_rng(0).uniform(-1.5, 1.5, (4, 15, 3))
    expected = Rotation.from_euler("ZYX", euler.reshape(-1, 3)).as_rotvec().reshape(4, 45)
    np.testing.assert_allclose(axis_angles(torch.tensor(euler)).numpy(), expected, atol=1e-8)


def test_clusters_come_from_the_models_own_poses(data):
    model = load_model(data / "mano_layout" / "stand_in_right.pkl")
    own = Rotation.from_rotvec(model.poses.reshape(-1, 3)).as_euler("ZYX").reshape(-1, 15, 3)
    clusters = angle_clusters(model)
    assert clusters.shape == (15, 64, 3)
    assert (
        np.abs(clusters.mean(1) - own.mean(0)).max()
        < np.abs(clusters.mean(1) - angle_clusters(MODEL).mean(1)).max() / 2
    )
