"""Greedy submodular selection (Oberweger et al.): few items, such that every item has one nearby."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

# Coverage is counted on at most this many items, evenly spaced, so that its cost stays linear.
_COUNTED = 3000


def cover(neighbours: sparse.csr_array, budget: int) -> list[int]:
    """Items in the order of how many more they cover, until all are covered or the budget is spent.

    `neighbours` is symmetric, and row i holds the items that i covers, itself among them.
    """
    gains = np.diff(neighbours.indptr)
    uncovered = np.ones(len(gains), bool)
    chosen: list[int] = []
    while len(chosen) < budget and uncovered.any():
        chosen.append(best := int(gains.argmax()))
        near = _row(neighbours, best)
        for item in near[uncovered[near]]:
            gains[_row(neighbours, item)] -= 1
        uncovered[near] = False
    return chosen


def select_covering(features: Float[np.ndarray, "items values"], budget: int) -> Int[np.ndarray, " chosen"]:
    """`budget` items that cover the rest: the crowded regions first, then whatever lies furthest out."""
    if len(features) <= budget:
        return np.arange(len(features))
    features = (features - features.mean(axis=0)).astype(np.float32)
    counted = np.linspace(0, len(features) - 1, min(len(features), _COUNTED)).astype(int)
    central = counted[
        cover(sparse.csr_array(_within_reach(features[counted], budget)), int(budget * 0.8) or 1)
    ]
    return _add_furthest(features, list(central), budget)


def pose_features(joints_3d: Float[np.ndarray, "hands 21 3"]) -> Float[np.ndarray, "hands 63"]:
    """Pose and view, without position and size. A left and a right hand differ, as they do in a picture."""
    centred = (joints_3d - joints_3d.mean(axis=1, keepdims=True)).reshape(len(joints_3d), 63)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def _row(matrix: sparse.csr_array, row: int) -> Int[np.ndarray, " columns"]:
    return np.asarray(matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]])


def _within_reach(
    features: Float[np.ndarray, "items values"], budget: int
) -> Bool[np.ndarray, "items items"]:
    """Pairs within the distance at which a typical item covers twice its share of the rest."""
    squares = np.square(features).sum(axis=1)
    distances = squares[:, None] + squares - 2 * features @ features.T
    share = min(2 * len(features) // budget, len(features) - 1)
    near = distances <= np.median(np.partition(distances[::8], share, axis=1)[:, share])
    return np.asarray(near & near.T | np.eye(len(features), dtype=bool))


def _add_furthest(
    features: Float[np.ndarray, "items values"], chosen: list[int], budget: int
) -> Int[np.ndarray, " chosen"]:
    squares = np.square(features).sum(axis=1)
    nearest = np.full(len(features), np.inf, np.float32)
    for count in range(budget):
        if count == len(chosen):
            chosen.append(int(nearest.argmax()))
        item = chosen[count]
        nearest = np.minimum(nearest, squares + squares[item] - 2 * (features @ features[item]))
        nearest[item] = -np.inf
    return np.sort(chosen)
