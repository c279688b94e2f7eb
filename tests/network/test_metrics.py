"""Each measure on a case whose answer is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from handmill.hand.camera import image_vertices
from handmill.hand.model import load_model
from handmill.network.evaluation.metrics import CURVES, Space, Tally, Truth, f_scores, measure
from handmill.network.lifting import at_usual_size, label_scale, to_camera

K = np.array([[[1000.0, 0, 320], [0, 1000, 240], [0, 0, 1]]])
REGRESSOR = load_model().joint_regressor.astype(float)
HAND = load_model().v_template[None].astype(float)


def figures(predicted_px, hand_m):
    label = image_vertices(hand_m, K)
    space = Space(REGRESSOR @ hand_m, K, label_scale(hand_m, K), label)
    tally = Tally()
    tally.add(measure(predicted_px, Truth((REGRESSOR @ label)[..., :2], space), REGRESSOR))
    return tally.figures()


def test_a_shift_of_five_pixels_at_half_a_metre():
    flat = HAND[..., [0, 2, 1]] * (1, 1, 0) + (0, 0, 0.5)  # two pixels a millimetre
    found = figures(image_vertices(flat, K) + np.array([3.0, -4, 77]), flat)
    expected = {"pose_error_px": 5, "mesh_error_px": 5, "mae_px": 7 / 3, "pose_auc_2d": 25 / 30}
    expected |= {"pose_error_mm": 2.5, "mesh_error_mm": 2.5, "mae_mm": 7 / 6, "f_5mm": 1, "f_15mm": 1}
    expected |= {"aligned_pose_error_mm": 0, "aligned_mesh_error_mm": 0, "pose_auc_3d": 1, "mesh_auc_3d": 1}
    assert found == pytest.approx(expected, abs=0.006)


def test_alignment_forgives_a_turn_and_a_size_but_not_a_mirror():
    centred = HAND - HAND.mean(axis=1)
    hand = centred + np.array([0, 0, 50.0])
    turned = 1.2 * centred @ Rotation.from_rotvec([0.3, 1, 0]).as_matrix() + (0, 0, 50)
    found = figures(image_vertices(turned, K), hand)
    assert found["mesh_error_mm"] > 30 and found["aligned_mesh_error_mm"] < 0.1
    assert found["aligned_pose_error_mm"] < 0.1
    assert figures(image_vertices(hand * (-1, 1, 1), K), hand)["aligned_mesh_error_mm"] > 5


def test_f_score_is_the_harmonic_mean_of_precision_and_recall():
    target = np.array([[0.0, 0, 0], [100, 0, 0]])
    points = np.array([[1.0, 0, 0], [110, 0, 0], [300, 0, 0], [400, 0, 0]])
    assert f_scores(points, target, (0.5, 5, 15)) == pytest.approx([0, 1 / 3, 2 / 3])


def test_pck_counts_labelled_joints_over_all_batches():
    tally, curve = Tally(), CURVES[0]
    tally.add({curve.error: np.array([[3.0, np.nan]])})
    tally.add({curve.error: np.array([[9.0, 18], [90, np.nan]])})
    assert tally.pck(curve)[[0, 20, 50, 100]] == pytest.approx([0, 0.25, 0.5, 0.75])
    assert tally.figures() == pytest.approx({curve.error: 30, curve.auc: (27 + 21 + 12) / 120}, abs=0.005)


@given(st.integers(0, 2**32))
def test_lifting_undoes_the_label(seed):
    hand = HAND @ Rotation.random(rng=seed).as_matrix()
    hand += (0, 0, 2) - hand.mean(axis=1)
    label = image_vertices(hand, K)
    np.testing.assert_allclose(to_camera(label, K, label_scale(hand, K)), hand, atol=1e-9)
    label[..., 2] -= label[..., 2].mean()
    np.testing.assert_allclose(at_usual_size(label, K, REGRESSOR, HAND[0]), hand, atol=0.1)
