from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from handmill.detection.builtin.head import Features, HeadOutput, features_of, with_head, with_outputs
from handmill.detection.builtin.landmarks import SIZE_PX, estimate_landmarks, region_around
from handmill.detection.builtin.merging import Detection
from handmill.detection.builtin.networks import CpuNetwork, read_graph
from handmill.detection.builtin.regions import Region
from handmill.detection.builtin.weights import LANDMARKS, weights_folder
from handmill.detection.protocol import Hand
from handmill.hand.metrics import pa_mpjpe
from handmill.media.probing import probe
from handmill.media.video import read_frames
from handmill.network.model.head import Head


@pytest.fixture(scope="module")
def network():
    return CpuNetwork(with_head(read_graph(weights_folder() / LANDMARKS)))


def hand_in(network, bgr, region):
    return Detection(tuple(estimate_landmarks(network, bgr, [region, replace(region, mirrored=True)]))).hand


def test_the_graph_computes_what_was_trained():
    crops = np.random.default_rng(0).integers(256, size=(6, 4, 4, 3), dtype=np.uint8)
    crops = np.stack([cv2.resize(crop, (SIZE_PX, SIZE_PX)) for crop in crops])
    graph = read_graph(weights_folder() / LANDMARKS)
    taps = features_of(graph)
    graph = with_outputs(graph, taps.pooled, taps.at_joints)
    points, *_, pooled, at_joints = map(torch.from_numpy, CpuNetwork(graph, exact=True)(crops))
    batch = Features(pooled, points, at_joints)
    torch.manual_seed(0)
    head = Head().eval().requires_grad_(False)
    head.start(batch)
    graph = with_head(read_graph(weights_folder() / LANDMARKS), head.weights())
    for ours, trained in zip(
        HeadOutput.of(CpuNetwork(graph, exact=True)(crops)[-1]), head(batch), strict=True
    ):
        assert np.abs(ours - trained.numpy()).max() < 0.1 * trained.std()


def test_real_photos_give_the_side_and_joints_in_3d(network, left_hands):
    hands = [hand_in(network, bgr, region_around(truth)) for bgr, truth, _ in left_hands]
    joints_mm = np.array([label["joints3d_mm"] for *_, label in left_hands])
    depth_px = np.array([hand.depth for hand in hands])
    focal_px = np.array([label["K"][0][0] for *_, label in left_hands])
    true_px = (joints_mm[..., 2] / joints_mm[:, :1, 2] - 1) * focal_px[:, None]
    assert min(hand.left_probability for hand in hands) > 0.8
    assert pa_mpjpe(np.array([hand.world for hand in hands]), joints_mm).mean() < 10
    assert np.corrcoef(depth_px.ravel(), true_px.ravel())[0, 1] > 0.7
    assert 0.7 < depth_px.std() / true_px.std() < 1.3


def test_a_covered_fingertip_is_less_visible_and_less_sure(network, left_hands):
    clear, covered, errors = [], [], []
    for bgr, truth, _ in left_hands:
        painted = cv2.circle(bgr.copy(), truth[8].astype(int).tolist(), 45, (60, 90, 60), cv2.FILLED)
        clear.append(hand_in(network, bgr, region_around(truth)))
        covered.append(hand_in(network, painted, region_around(truth)))
        errors.append(np.linalg.norm(covered[-1].keypoints - truth, axis=1) / np.ptp(truth, axis=0).max())
    before, after = (
        np.mean([(hand.visibility[8], hand.confidence[8], hand.spread[8, 0]) for hand in hands], axis=0)
        for hands in (clear, covered)
    )
    assert (after[:2] < before[:2] - 0.2).all()
    assert after[2] > 2 * before[2]
    confidence, errors = np.array([hand.confidence for hand in covered]), np.array(errors)
    assert errors[confidence < 0.7].mean() > 2 * errors[confidence > 0.9].mean()


def test_clasped_hands_are_doubted(network, data):
    frames = read_frames(probe(data / "videos" / "two_people_arm_wrestling.mp4"), [0, 28, 84, 128, 151])
    confidence = []
    for frame in frames:
        (rough,) = estimate_landmarks(network, frame.bgr, [Region(192, 90, 130, -1.6)])
        confidence.append(hand_in(network, frame.bgr, rough.ideal).confidence.mean())
    assert np.mean(confidence) < 0.8


def test_estimates_that_disagree_widen_the_spread(network, left_hands):
    bgr, truth, _ = left_hands[0]
    (one,) = estimate_landmarks(network, bgr, [region_around(truth)])
    other = replace(one, keypoints=one.keypoints + 40 * np.eye(21)[8, :, None], depth=one.depth + 5)
    alone, both = Detection((one,)).hand, Detection((one, other)).hand
    assert both.spread[8, 0] == pytest.approx(np.hypot(alone.spread[8, 0], 20))
    assert np.count_nonzero(~np.isclose(both.spread, alone.spread)) == 1
    assert both.confidence[8] < alone.confidence[8] - 0.3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("visibility", np.full(21, 1.1)),
        ("spread", np.zeros((21, 2))),
        ("spread", np.ones(21)),
        ("left_probability", float("nan")),
    ],
)
def test_a_hand_refuses_an_impossible_field(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        Hand(np.zeros((21, 2)), np.ones(21), False, **{name: value})
