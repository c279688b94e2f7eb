"""A detector's own spread, visibility and doubt, in the fit and in its expected error."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr

from handmill.detection.catalogue import BUILTIN
from handmill.detection.description import Calibration
from handmill.fitting import paper
from handmill.fitting.api import fit
from handmill.fitting.uncertainty import WRONG_MM
from handmill.hand.camera import default_intrinsics, project
from handmill.hand.grasps import random_grasps
from handmill.hand.hinges import angles_from_pose, finger_axes, pose_from_angles
from handmill.hand.metrics import pa_mpjpe
from handmill.hand.model import load_model
from handmill.hand.prior import pose_corpus
from handmill.hand.skeleton import TIPS
from handmill.hand.skinning import pose_joints

MODEL, HANDS, K = load_model(), 150, default_intrinsics(1280, 720)
DISTANCE_M = 0.7
PX_PER_M = K[0, 0] / DISTANCE_M
PLAIN = Calibration()
LIMIT_MM = BUILTIN.thresholds["max_uncertainty_mm"]


def posed(poses):
    turns, place = Rotation.random(len(poses), 1).as_rotvec(), np.tile([0, 0, DISTANCE_M], (len(poses), 1))
    return pose_joints(MODEL, turns, poses, np.zeros((len(poses), 10)), place)


JOINTS = posed(np.random.default_rng(0).choice(pose_corpus(MODEL), HANDS))


def seen(joints, spread_m, calibration=PLAIN):
    """The arguments of a detector that is as far off as it says."""
    spread_m = np.broadcast_to(spread_m, (len(joints), 21, 2))
    points = calibration.points(joints) + np.random.default_rng(1).normal(0, spread_m[..., [0, 0, 1]])
    return {
        "keypoints": project(points - (points - joints) * [0, 0, 1], K),
        "is_left": False,
        "K": K,
        "depth": (points[..., 2] - points[:, :1, 2]) * PX_PER_M,
        "spread": spread_m * PX_PER_M,
        "visibility": np.ones(21),
        "detector": calibration,
    }


def errors_mm(inputs, joints=JOINTS):
    return 1000 * pa_mpjpe(fit(**inputs).joints_3d, joints)


@pytest.mark.parametrize(("axis", "wide_m"), [(0, 0.015), (1, 0.04)], ids=["in the picture", "in depth"])
def test_joints_count_by_their_own_spread(axis, wide_m):
    spread_m = np.full((HANDS, 21, 2), [0.002, 0.004])
    spread_m[np.random.default_rng(2).random((HANDS, 21)) < 0.3, axis] = wide_m
    inputs = seen(JOINTS, spread_m)
    alike = np.broadcast_to(inputs["spread"].mean(axis=(0, 1)), (21, 2))
    assert errors_mm(inputs).mean() < 0.92 * errors_mm(inputs | {"spread": alike}).mean()


def test_a_spread_that_is_unknown_or_impossible_changes_nothing():
    inputs = seen(JOINTS[:9], 0.003, BUILTIN.calibration)
    spread = inputs["spread"].copy()
    spread[:3] = np.array([np.nan, 0, -1])[:, None, None]
    mixed, without = (fit(**inputs | {"spread": each}).columns() for each in (spread, None))
    for name in mixed:
        np.testing.assert_array_equal(mixed[name][:3], without[name][:3])
    assert (mixed["uncertainty_mm"][3:] != without["uncertainty_mm"][3:]).all()


def test_resolution_does_not_change_what_a_spread_means():
    inputs = seen(JOINTS, [0.004, 0.008])
    larger = {name: 3 * inputs[name] for name in ("keypoints", "depth", "spread")} | {
        "K": K * [[3], [3], [1]]
    }
    np.testing.assert_allclose(fit(**inputs | larger).joints_3d, fit(**inputs).joints_3d, atol=3e-4)


def test_a_placed_joint_holds_whatever_its_spread_was():
    inputs, confidence = seen(JOINTS, 0.002), np.ones(21)
    inputs["spread"][:, 8], confidence[8] = 50, 100
    gaps_px = fit(**inputs, confidence=confidence).joints_2d[:, 8] - inputs["keypoints"][:, 8]
    assert np.median(np.linalg.norm(gaps_px, axis=1)) < 0.0005 * PX_PER_M


def test_the_expected_error_follows_the_true_one_and_decides_what_is_kept():
    spread_m = np.geomspace(0.002, 0.025, HANDS)[:, None, None] * [1, 1.5]
    inputs = seen(JOINTS, spread_m, BUILTIN.calibration)
    said_mm, true_mm = fit(**inputs).uncertainty_mm, errors_mm(inputs)
    assert spearmanr(said_mm, true_mm)[0] > 0.75
    assert (said_mm[true_mm < 5] < LIMIT_MM).all()


def test_hidden_fingertips_raise_the_expected_error():
    inputs = seen(JOINTS[:9], 0.004, BUILTIN.calibration)
    hidden = fit(**inputs | {"visibility": ~np.isin(range(21), TIPS)})
    assert (hidden.uncertainty_mm > 1.1 * fit(**inputs).uncertainty_mm).all()


@pytest.mark.parametrize("is_left", [False, True])
def test_a_hand_whose_side_is_a_toss_up_is_not_kept(is_left):
    inputs = seen(JOINTS[[0, 0, 0]], 0.003, BUILTIN.calibration) | {"is_left": is_left}
    said_mm = fit(**inputs, left_probability=[is_left, 0.5, not is_left]).uncertainty_mm
    assert said_mm[0] == fit(**inputs).uncertainty_mm[0]
    assert said_mm[1] > LIMIT_MM
    assert said_mm[2] == pytest.approx(WRONG_MM)


def test_the_papers_solver_is_judged_by_the_detectors_error_model_too(monkeypatch):
    monkeypatch.setattr(paper, "fit_paper", partial(paper.fit_paper, steps=(2, 2)))
    inputs = seen(JOINTS[:3], 0.003, BUILTIN.calibration) | {"visibility": np.zeros(21)}
    assert fit(**inputs, solver="paper").uncertainty_mm == pytest.approx(
        fit(**inputs).uncertainty_mm, rel=0.1
    )


def test_a_sure_frame_outvotes_two_doubtful_ones():
    inputs = seen(JOINTS[[0, 0, 0]], 0.003) | {"is_left": [True, True, False], "track_id": 0}
    assert fit(**inputs).is_left.all()
    assert not fit(**inputs, left_probability=[0.6, 0.6, 0.01]).is_left.any()


def test_the_grasps_help_hands_that_hold_something_and_spare_free_ones():
    axes = finger_axes(MODEL)
    grasps = random_grasps(MODEL, angles_from_pose(axes, pose_corpus(MODEL)), HANDS, np.random.default_rng(5))
    holding = posed(pose_from_angles(axes, np.array([grasp.angles for grasp in grasps])))

    def change(joints):
        free, grasping = (
            errors_mm(seen(joints, [0.004, 0.02], Calibration(grasps=on)), joints) for on in (False, True)
        )
        return grasping.mean() / free.mean()

    assert change(holding) < 0.99
    assert change(JOINTS) < 1.02
