from collections import Counter

import numpy as np
from scipy import sparse

from handmill.hand.model import load_model
from handmill.hand.skeleton import PARENTS, TIPS
from handmill.hand.skinning import pose_hand

MODEL = load_model()


def flat_hands(betas):
    zeros = np.zeros((len(betas), 45))
    return pose_hand(MODEL, zeros[:, :3], zeros, betas, zeros[:, :3])


def components(edges):
    _, pairs = np.unique(edges, return_inverse=True)
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(pairs.max() + 1,) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[0]


def test_the_mesh_is_a_consistently_wound_disc_that_is_open_at_the_wrist():
    assert MODEL.faces.shape == (1538, 3)
    edges = Counter((face[i - 1], face[i]) for face in MODEL.faces.tolist() for i in range(3))
    assert max(edges.values()) == 1
    rim = np.array([edge for edge in edges if edge[::-1] not in edges])
    assert len(rim) == len(set(rim[:, 0])) == 16
    assert components(rim) == components(list(edges)) == 1
    assert MODEL.v_template[rim[:, 0], 0].min() > 0
    for vertex in range(778):
        fan = MODEL.faces[(vertex == MODEL.faces).any(1)]
        assert components(fan[fan != vertex].reshape(-1, 2)) == 1


def test_faces_wind_outward_around_the_volume_of_a_hand():
    litres = 1000 * np.linalg.det(MODEL.v_template[MODEL.faces]).sum() / 6
    assert 0.25 < litres < 0.5


def test_weights_and_regressor_are_convex():
    for matrix in (MODEL.weights, MODEL.J_regressor):
        assert matrix.min() >= 0
        np.testing.assert_allclose(matrix.sum(1), 1, atol=1e-6)


def test_the_rest_pose_follows_the_convention():
    joints = flat_hands(np.zeros((1, 10))).joints[0]
    assert np.linalg.norm(joints[0]) < 0.002
    assert 0.17 < -joints[12, 0] < 0.21
    assert (np.diff(joints[TIPS, 2]) < 0).all()
    assert joints[4, 1] < -0.02


def test_shapes_vary_the_proportions_and_stay_hands():
    joints = flat_hands(np.random.default_rng(0).normal(size=(500, 10))).joints
    lengths = np.linalg.norm(joints[:, 1:] - joints[:, PARENTS[1:]], axis=2)
    assert lengths.min() > 0.005
    assert np.log(lengths / lengths.sum(1, keepdims=True)).std(0).min() > 0.02
