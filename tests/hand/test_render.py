from pathlib import Path

import numpy as np
import pytest

from handmill.detection.registry import load_detector
from handmill.hand.camera import image_vertices, project
from handmill.hand.forearm import Forearm
from handmill.hand.metrics import mpjpe
from handmill.hand.model import load_model
from handmill.hand.render import draw_mesh, render_depth
from handmill.hand.skinning import pose_hand
from handmill.hand.synthetic import demo_clip
from handmill.hand.topology import rim_edges
from handmill.media.frame import Frame

K = np.float32([[138.56, 0, 79.5], [0, 138.56, 59.5], [0, 0, 1]])
FACES = load_model().faces
QUAD = np.array([[0, 1, 2], [0, 2, 3]])
SQUARE = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])


def hand(is_left=False):
    zeros, x = np.zeros((1, 45)), -0.09 if is_left else 0.09
    mesh = pose_hand(
        load_model(), np.array([[1.5, 0, 0]]), zeros, zeros[:, :10], np.array([[x, 0, 0.3]]), is_left
    )
    return mesh.vertices[0], mesh.joints[0]


def blank():
    return np.zeros((120, 160, 3), np.uint8)


def test_depth_of_a_slanted_plane_is_exact_and_has_no_seam():
    depth = render_depth(np.c_[SQUARE, 1 + SQUARE[:, 0] / 2], QUAD, K, 160, 120)
    x_over_z = (np.arange(160) - K[0, 2]) / K[0, 0]
    np.testing.assert_allclose(depth, np.tile(1 / (1 - x_over_z / 2), (120, 1)), rtol=1e-5)


@pytest.mark.parametrize("depths", [(5, 10, -3), (10, -3, 5)])
def test_the_nearest_surface_in_front_of_the_lens_wins(depths):
    vertices = np.concatenate([np.c_[SQUARE, np.full(4, z)] for z in depths])
    depth = render_depth(vertices, np.r_[QUAD, QUAD + 4, QUAD + 8], K, 160, 120)
    assert set(depth.round(3).ravel()) == {0, 5}


def test_the_mesh_covers_its_silhouette_and_its_joints():
    (vertices, joints), picture = hand(), blank()
    draw_mesh(picture, image_vertices(vertices, K), FACES, is_left=False)
    drawn, silhouette = picture[..., 0] > 45, render_depth(vertices, FACES, K, 160, 120) > 0
    assert (drawn & silhouette).sum() / (drawn | silhouette).sum() > 0.9
    x, y = project(joints, K).round().astype(int)[np.arange(21) % 4 > 0].T
    assert drawn[y, x].all()


def test_both_sides_are_lit_and_differ_in_colour():
    colours = []
    for is_left in (False, True):
        picture = blank()
        draw_mesh(picture, image_vertices(hand(is_left)[0], K), FACES, is_left)
        colours.append(np.median(picture[picture.any(2)], axis=0))
    (right_blue, _, right_red), (left_blue, _, left_red) = colours
    assert right_blue > 160 > right_red
    assert left_red > 160 > left_blue


@pytest.mark.parametrize("offset", [1e4, -1e4, 1e30, np.nan, np.inf])
def test_nothing_is_drawn_for_a_hand_that_is_not_in_the_picture(offset):
    (vertices, _), picture = hand(), blank()
    draw_mesh(picture, image_vertices(vertices, K) + offset, FACES, is_left=False)
    assert not picture.any()


def test_faces_beyond_the_vertices_are_refused():
    with pytest.raises(ValueError, match="beyond"):
        render_depth(hand()[1], FACES, K, 160, 120)


def test_the_demo_clip_repeats_and_the_detector_finds_its_true_hand():
    clip = demo_clip(load_model())
    np.testing.assert_array_equal(clip.frames, demo_clip(load_model()).frames)
    frames = [Frame(index, index / clip.fps, clip.frames[index]) for index in range(0, len(clip.frames), 3)]
    found = [
        len(hands) == 1
        and not hands[0].is_left
        and mpjpe(hands[0].keypoints, clip.joints_2d[frame.index]) < 15
        for frame, hands in load_detector("builtin").detect(Path("demo.mp4"), frames)
    ]
    assert np.mean(found) > 0.9


def test_a_forearm_continues_the_wrist_without_a_seam():
    model = load_model()
    forearm = Forearm(model.faces)
    vertices = forearm.attached_to(model.v_template, np.array([2.0, 0, 0]))
    wrist, elbow = rim_edges(model.faces)[:, 0], rim_edges(forearm.faces)[:, 0]
    np.testing.assert_array_equal(forearm.hand_vertex[elbow], wrist)
    np.testing.assert_allclose(vertices[elbow].mean(0) - vertices[wrist].mean(0), [0.2, 0, 0], atol=1e-6)
