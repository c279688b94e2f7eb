import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from handmill.filtering.coverage import cover, pose_features, select_covering


@given(st.integers(1, 40), st.integers(0, 2**32 - 1))
def test_each_pick_covers_the_most_that_any_could(count, seed):
    points = np.random.default_rng(seed).random((count, 2))
    near = cdist(points, points) < 0.25
    uncovered = np.ones(count, bool)
    for pick in cover(sparse.csr_array(near), budget=count):
        assert near[pick, uncovered].sum() == near[:, uncovered].sum(axis=1).max() > 0
        uncovered &= ~near[pick]
    assert not uncovered.any()


@given(st.integers(1, 60), st.integers(1, 30), st.integers(1, 60), st.integers(0, 2**32 - 1))
def test_the_budget_is_spent_on_distinct_items_even_among_copies(count, budget, kinds, seed):
    random = np.random.default_rng(seed)
    chosen = select_covering(random.random((kinds, 3))[random.integers(kinds, size=count)], budget)
    assert len(set(chosen)) == len(chosen) == min(count, budget)


def test_a_rare_pose_among_thousands_is_kept():
    features = np.random.default_rng(0).normal(size=(20_000, 8))
    features[12_345] += 30
    assert 12_345 in select_covering(features, 50)


def test_coverage_lies_nearer_to_real_poses_than_a_random_choice(data):
    features = pose_features(np.load(data / "joints3d" / "nyu.npz")["joints_mm"][:2400])
    choices = select_covering(features, 200), np.random.default_rng(0).choice(2400, 200, replace=False)
    covering, random = (cdist(features, features[chosen]).min(axis=1) for chosen in choices)
    assert covering.mean() < 0.95 * random.mean() and covering.max() < 0.7 * random.max()
