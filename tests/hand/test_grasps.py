import numpy as np
import pytest

from handmill.hand.grasps import RoundedBox, random_grasps
from handmill.hand.hinges import angles_from_pose, finger_axes, pose_from_angles
from handmill.hand.model import load_model
from handmill.hand.prior import pose_corpus
from handmill.hand.skeleton import TIPS
from handmill.hand.skinning import pose_joints


def test_distances_to_a_turned_rod():
    rod = RoundedBox(np.array([1.0, 0, 0]), np.eye(3)[[1, 2, 0]], np.array([0, 0, 2.0]), 0.5)
    points = np.array([[1, 0, 0], [2.5, 2, 0], [5, 0, 0]])
    assert rod.distance(points) == pytest.approx([-0.5, 1.5, 1.5])


def test_fingers_touch_the_object_and_stay_outside_it():
    model = load_model()
    axes = finger_axes(model)
    grasps = random_grasps(model, angles_from_pose(axes, pose_corpus(model)), 60, np.random.default_rng(0))
    angles, zeros = np.array([grasp.angles for grasp in grasps]), np.zeros((60, 10))
    hands = pose_joints(model, zeros[:, :3], pose_from_angles(axes, angles), zeros, zeros[:, :3])
    distances_m = np.array([grasp.held.distance(joints) for grasp, joints in zip(grasps, hands, strict=True)])
    assert distances_m.min() > -0.001
    assert np.median(distances_m[:, TIPS[:2]], axis=0).max() < 0.008
    assert angles[:, 9].std() > 0.25, "the index finger is curled to all degrees"
