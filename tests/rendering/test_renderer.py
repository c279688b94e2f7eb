from dataclasses import replace

import numpy as np
import pytest

from handmill.hand.grasps import RoundedBox
from handmill.hand.model import load_model
from handmill.rendering.degrade import cut_off
from handmill.rendering.parts import object_part
from handmill.rendering.renderer import Renderer

SIZE_PX = 96


@pytest.fixture(scope="module")
def renderer():
    return Renderer(
        load_model(), np.random.default_rng(0), hands=20, photos=[np.zeros((50, 80, 3), np.uint8)]
    )


def framing(mirror=1):
    return lambda joints, random: np.array([[4.0 * mirror, 0, 0.5], [0, 4, 0.5]])


def render(renderer, seed, mirror=1):
    return renderer.render(framing(mirror), SIZE_PX, np.random.default_rng(seed))


def test_a_seed_gives_one_picture(renderer):
    first, again, other = (render(renderer, seed) for seed in (1, 1, 2))
    assert first.bgr.shape == (SIZE_PX, SIZE_PX, 3)
    assert np.array_equal(first.bgr, again.bgr)
    assert not np.array_equal(first.bgr, other.bgr)


@pytest.mark.parametrize("seed", range(5))
def test_labels_agree_with_each_other_and_with_a_mirror(renderer, seed):
    right, left = render(renderer, seed), render(renderer, seed, mirror=-1)
    assert (right.is_left, left.is_left) == (False, True)
    assert left.joints == pytest.approx(right.joints * [-1, 1, 1] + [SIZE_PX - 1, 0, 0])
    assert left.joints_m == pytest.approx(right.joints_m * [-1, 1, 1])
    assert load_model().joint_regressor @ right.vertices == pytest.approx(right.joints, abs=2)
    assert right.joints[:, 2] == pytest.approx(4 * SIZE_PX * right.joints_m[:, 2])


def test_visibility_follows_what_is_in_front(renderer, monkeypatch):
    random = np.random.default_rng(0)
    scene = renderer._scenes.draw(random)
    monkeypatch.setattr("handmill.rendering.renderer._CUT_OFF_SHARE", 0)

    def with_wall(z_m):
        wall = RoundedBox(np.array([0.2, 0, z_m]), np.eye(3), np.array([0.2, 0.4, 0]), 0.001)
        staged = replace(scene, parts=[scene.parts[0], object_part(wall, random)])
        monkeypatch.setattr(renderer._scenes, "draw", lambda _: staged)
        return render(renderer, 0)

    behind, in_front = with_wall(0.15), with_wall(-0.15)
    beside = behind.joints[:, 0] - SIZE_PX / 2
    assert behind.visible[beside > 3].any()
    assert not in_front.visible[beside > 3].any()
    assert np.array_equal(in_front.visible[beside < -3], behind.visible[beside < -3])


def test_joints_on_the_far_side_are_more_often_hidden(renderer):
    renders = [render(renderer, seed) for seed in range(40)]
    visible, depth_m = np.array([r.visible for r in renders]), np.array([r.joints_m[:, 2] for r in renders])
    assert visible[depth_m < -0.02].mean() > visible[depth_m > 0.02].mean() + 0.2


def test_beyond_a_frames_edge_nothing_shows():
    bgr, keypoints = np.zeros((64, 64, 3), np.uint8), np.random.default_rng(0).integers(8, 56, (21, 2))
    bgr[keypoints[:, 1], keypoints[:, 0]] = 255
    cuts = [cut_off(bgr, keypoints, np.random.default_rng(seed)) for seed in range(10)]
    shown = np.array([cut[keypoints[:, 1], keypoints[:, 0], 0] == 255 for cut, _ in cuts])
    assert not shown.all()
    assert np.mean(shown == [inside for _, inside in cuts]) > 0.98
