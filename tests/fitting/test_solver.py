import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

from handmill.detection.description import UNCALIBRATED
from handmill.fitting.compiled import make_solver
from handmill.fitting.framing import RIGID
from handmill.fitting.kernels.records import STATE, TARGET
from handmill.fitting.smoothing import smooth
from handmill.fitting.solver.descent import PRIOR_WEIGHT, descend, joint_variances, linearise
from handmill.fitting.solver.residuals import make_rows, position_term, reprojection_term
from handmill.fitting.solver.rig import Rig, Shape, stepped
from handmill.fitting.solver.sequence import descend_together
from handmill.fitting.solver.shape import learn_shape
from handmill.hand.camera import project
from handmill.hand.hinges import finger_axes, pose_from_angles
from handmill.hand.metrics import mpjpe
from handmill.hand.model import load_model
from handmill.hand.prior import pose_prior
from handmill.hand.skeleton import PALM
from handmill.hand.skinning import pose_hand

MODEL = load_model()
RIG, PRIOR = Rig(MODEL), pose_prior(MODEL)
K = np.array([[600.0, 0, 320], [0, 600, 240], [0, 0, 1]])
seeds = st.integers(0, 2**32)


def random_pose(random):
    return np.r_[random.normal(0, 1, 3), 0, 0, 600, random.choice(PRIOR.means) + random.normal(0, 0.05, 30)]


@given(seeds)
def test_the_rig_poses_as_the_hand_model_does(seed):
    random = np.random.default_rng(seed)
    pose, betas = random.normal(0, 0.5, (1, 36)), random.normal(0, 1, (1, 10))
    rig, hand_pose = Rig(MODEL, Shape(betas[0])), pose_from_angles(finger_axes(MODEL), pose[:, 6:])
    mesh = pose_hand(MODEL, pose[:, :3], hand_pose, betas, (pose[:, 3:6] - rig.rest[0]) / 1000)
    posed = rig.posed(pose[0])
    np.testing.assert_allclose(posed.points[21:], 1000 * mesh.vertices[0], atol=0.01)
    np.testing.assert_allclose(posed.joints, 1000 * mesh.joints[0], atol=0.1)
    np.testing.assert_allclose(rig.joints(pose[0]), posed.joints, atol=1e-3)


@pytest.mark.parametrize("kind", ["position", "reprojection", "vertices"])
def test_the_gradient_is_the_costs(kind):
    random = np.random.default_rng(0)
    pose, other = random_pose(random), RIG.joints(random_pose(random))
    pose[6 + 9] = -0.5  # beyond its limit
    vertices, up = 21 + np.flatnonzero(MODEL.weights.max(axis=1) > 0.999), np.array([0, 0.1, 0])
    term = {
        "position": position_term(other, random.uniform(1, 9, (21, 3))),
        "reprojection": reprojection_term(project(other, K), K * [-1, 1, 1], random.random(21)),
        "vertices": lambda posed: make_rows(vertices, up, posed.points[vertices] @ up, 2),
    }[kind]

    def at(step):
        return linearise(RIG, moved := stepped(pose, step), RIG.posed(moved), [term])

    numeric = approx_fprime(np.zeros(36), lambda step: at(step).cost, 1e-6)
    np.testing.assert_allclose(2 * at(np.zeros(36)).gradient, numeric, rtol=2e-3, atol=0.02)


def test_the_derivatives_in_the_shape_match_finite_differences():
    random = np.random.default_rng(1)
    pose, slopes = random_pose(random), random.normal(size=(799, 3))
    other = Rig(MODEL, Shape(random.normal(size=10), random.normal(size=(21, 3)), random.normal(size=778)))
    along = RIG.by_rest(RIG.posed(pose), np.arange(799), slopes, (other.rest - RIG.rest)[..., None])
    moved = other.posed(pose).points - RIG.posed(pose).points  # the points are linear in the flat hand
    np.testing.assert_allclose(along[:, 0], np.vecdot(slopes, moved), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_compiled_kernel_has_the_same_energy_and_minimum(seed, monkeypatch):
    """Their robust losses differ, so the residuals are kept far below both knees."""
    monkeypatch.setattr("handmill.fitting.solver.descent._SETTLED_MM", 0)
    random, sigma_mm = np.random.default_rng(seed), 3.0
    start = random_pose(random) * np.r_[np.ones(3), np.zeros(3), np.ones(30)]
    joints = RIG.joints(start) + random.normal(0, 0.3, (21, 3))
    solved = descend(RIG, start, [position_term(joints, sigma_mm, knee=100)], 20)
    component = PRIOR.likeliest(solved.pose[6:])

    state, target = np.zeros((1, 1), STATE), np.zeros(1, TARGET)
    state["quaternion"] = Rotation.from_rotvec(start[:3]).as_quat(scalar_first=True)
    state["shift"], state["scale"], state["angles"] = joints[PALM].mean(axis=0) / 1000, 1, start[6:]
    target["points"] = joints / 1000
    target["weights"] = target["depth_weights"] = (sigma_mm / 1000) ** -2
    target["pose_stiffness"], target["shape_stiffness"] = PRIOR_WEIGHT, RIGID
    target["scale_stiffness"] = RIGID**2
    found = make_solver(MODEL, UNCALIBRATED, "cpu").descend(state, target, np.array([[component]]), 20)[0, 0]

    np.testing.assert_allclose(1000 * (found["points"] + found["shift"]), RIG.joints(solved.pose), atol=0.1)
    assert found["cost"] == pytest.approx(solved.cost + 2 * PRIOR_WEIGHT * PRIOR.log_peaks[component], 0.02)


def test_keypoints_fix_a_hand_across_the_view_more_than_in_depth():
    random = np.random.default_rng(2)
    pixels, weights = project(RIG.joints(truth := random_pose(random)), K), np.r_[np.ones(20), 0]
    terms = [reprojection_term(np.where(weights[:, None], pixels, 0), K, weights)]
    pose = descend(RIG, truth + np.r_[0.1, 0.1, 0.1, 5, 5, 30, np.full(30, 0.1)], terms, 30).pose
    assert mpjpe(project(RIG.joints(pose), K), pixels) < 1
    x, y, z = joint_variances(RIG, pose, terms).mean(axis=0)
    assert z > 5 * max(x, y)


def test_frames_together_give_the_bone_lengths():
    random = np.random.default_rng(3)
    person, poses = Rig(MODEL, Shape(random.normal(size=10))), [random_pose(random) for _ in range(4)]
    learnt = learn_shape(MODEL, poses, [[position_term(person.joints(pose), 0.3, 30)] for pose in poses])
    mean, found, true = (rig.joints(poses[0]) for rig in (RIG, learnt, person))
    assert mpjpe(found, true) < 0.25 * mpjpe(mean, true)


@pytest.mark.parametrize("frames", [1, 2, 9])
def test_a_frame_without_evidence_follows_its_neighbours_through_a_half_turn(frames):
    truth = np.tile(random_pose(np.random.default_rng(5)), (frames, 1))
    truth[:, :3] = Rotation.from_euler("z", np.pi + 0.05 * np.arange(-4, frames - 4)[:, None]).as_rotvec()
    terms, starts = [[position_term(RIG.joints(pose), 0.3, 100)] for pose in truth], truth.copy()
    terms[4:5] = [[position_term(np.zeros((21, 3)), np.inf)]] * (frames > 4)
    starts[:, 3:6] += 4
    poses = descend_together(RIG, starts, terms, np.r_[np.inf, np.full(frames - 1, 1 / 30)], 6)
    assert max(mpjpe(RIG.joints(a), RIG.joints(b)) for a, b in zip(poses, truth, strict=True)) < 0.5


def test_the_smoother_removes_noise_and_joins_nothing_across_a_cut():
    path = (np.linspace(0, 0.1, 60) + (np.arange(60) >= 30))[:, None, None]
    noisy, step_s = path + np.random.default_rng(4).normal(0, 0.004, path.shape), np.full(60, 1 / 60)
    step_s[[0, 30]], ones = np.inf, np.ones((60, 1))
    smoothed = smooth(noisy, ones / 0.004**2, step_s, ones == 0, ones)
    assert np.abs(smoothed - path).mean() < 0.6 * np.abs(noisy - path).mean()
