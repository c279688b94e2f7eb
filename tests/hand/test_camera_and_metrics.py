import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from handmill.hand.camera import default_intrinsics, image_vertices, project
from handmill.hand.metrics import align_similarity, mpjpe, pa_mpjpe

POINTS = np.random.default_rng(0).normal((0, 0, 0.5), 0.04, (70, 21, 3))


def test_the_axis_meets_the_middle_of_the_picture_and_turning_it_keeps_the_focal_length():
    K = default_intrinsics(640, 480)
    np.testing.assert_allclose(project(np.array([[0, 0, 2.0]]), K), [[319.5, 239.5]])
    assert K[0, 0] == K[1, 1] == default_intrinsics(480, 640)[0, 0] == default_intrinsics(224, 224)[0, 0]


def test_a_videos_frame_has_one_field_of_view_at_any_resolution():
    sizes = (160, 320, 640, 3840)
    focal = [default_intrinsics(width, width * 9 // 16, may_be_crop=False)[0, 0] / width for width in sizes]
    np.testing.assert_allclose(focal, default_intrinsics(640, 360)[0, 0] / 640, rtol=1e-6)


def test_the_label_follows_the_paper_with_a_camera_for_each_hand():
    K = np.array([[[500 + hand, 2, 300], [0, 520, 200 - hand], [0, 0, 1.0]] for hand in range(70)])
    pixels = (POINTS @ K.mT)[..., :2] / POINTS[..., 2:]
    z = POINTS[..., 2] * (pixels[..., 0].std(1) / POINTS[..., 0].std(1))[:, None]
    np.testing.assert_allclose(project(POINTS, K), pixels)
    np.testing.assert_allclose(image_vertices(POINTS, K), np.dstack([pixels, z]))
    np.testing.assert_allclose(
        image_vertices(torch.tensor(POINTS), torch.tensor(K)).numpy(), np.dstack([pixels, z])
    )
    np.testing.assert_array_equal(image_vertices(POINTS[69], K[69]), image_vertices(POINTS, K)[69])
    assert image_vertices(POINTS[:0], K[0]).shape == (0, 21, 3)


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_alignment_undoes_any_similarity(seed, scale):
    moved = scale * POINTS @ Rotation.random(None, seed).as_matrix() + seed
    np.testing.assert_allclose(align_similarity(moved, POINTS), POINTS, atol=1e-8)


def test_alignment_does_not_mirror():
    assert pa_mpjpe(POINTS * (-1, 1, 1), POINTS).min() > 0.01


def test_errors_are_mean_distances_and_a_missing_hand_spoils_no_other():
    np.testing.assert_allclose(mpjpe(POINTS + np.array([3, 4, 0]), POINTS), 5)
    damaged = POINTS[:3].copy()
    damaged[1, 0] = np.nan
    np.testing.assert_allclose(pa_mpjpe(damaged, POINTS[:3]), [0, np.nan, 0], atol=1e-12)
