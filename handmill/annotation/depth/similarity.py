"""Which frames look alike: the references that cover the rest, and the order in which the rest are solved."""

import cv2
import numpy as np
from jaxtyping import Float32, Int
from scipy import sparse
from scipy.sparse import csgraph

from handmill.annotation.depth.crop import Crop
from handmill.filtering.coverage import cover

_CELLS, _DIRECTIONS, _SIDE_PX = 8, 8, 80
_NEIGHBOURS = 64
_BLOCK = 512
_COVERED_SHARE = 0.93  # covering the last outliers would cost a reference each
_TINY = 1e-6  # a sparse graph has no edges of length zero

Descriptors = Float32[np.ndarray, "frames 512"]


def describe(crop: Crop) -> Float32[np.ndarray, "512"]:
    """A histogram of oriented gradients, of unit length."""
    grey = cv2.resize(crop.grey, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    strength, angle = cv2.cartToPolar(cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1))
    strength = np.minimum(strength, 80)  # or the outline would drown the edges within it
    turn = angle * np.float32(_DIRECTIONS / (2 * np.pi))
    gaps = np.abs(turn - np.arange(_DIRECTIONS, dtype=np.float32)[:, None, None])
    votes = strength * np.maximum(1 - np.minimum(gaps, _DIRECTIONS - gaps), 0)
    middles = (np.arange(_CELLS, dtype=np.float32)[:, None] + 1) / (_CELLS + 1) * _SIDE_PX
    pooling = np.maximum(1 - np.abs(np.arange(_SIDE_PX, dtype=np.float32) - middles) * _CELLS / _SIDE_PX, 0)
    histogram = np.sqrt(pooling @ votes @ pooling.T).ravel()
    return np.asarray(histogram / (np.linalg.norm(histogram) + _TINY))


def neighbour_graph(descriptors: Descriptors) -> sparse.csr_array:
    """Cosine distances from each frame to itself, to its nearest frames and to those beside it in time."""
    count = len(descriptors)
    kept = min(_NEIGHBOURS, count)
    columns, distances = [], []
    for start in range(0, count, _BLOCK):
        block = 1 - descriptors[start : start + _BLOCK] @ descriptors.T
        own = np.arange(start, start + len(block))[:, None]
        ranked = block.copy()
        np.put_along_axis(ranked, (own + np.array([-1, 0, 1])).clip(0, count - 1), -1, axis=1)
        columns.append(np.argpartition(ranked, kept - 1, axis=1)[:, :kept].astype(np.int32))
        distances.append(np.take_along_axis(block, columns[-1], axis=1).clip(_TINY))
    starts = np.arange(count + 1, dtype=np.int32) * kept
    graph = sparse.csr_array((np.concatenate(distances).ravel(), np.concatenate(columns).ravel(), starts))
    return graph.maximum(graph.T).tocsr()


def choose_references(graph: sparse.csr_array, budget: int) -> list[int]:
    """The greedy cover, most useful frame first, at the least radius that the budget can pay for."""
    low, high = 0.0, float(graph.data.max())
    for _ in range(12):
        near = _within(graph, radius := (low + high) / 2)
        covered = len(np.unique(near[cover(near, budget)].indices))
        low, high = (low, radius) if covered >= _COVERED_SHARE * graph.shape[0] else (radius, high)
    return cover(_within(graph, high), budget)


def closest_pairs(graph: sparse.csr_array, solved: Int[np.ndarray, " solved"]) -> list[tuple[int, int]]:
    """(frame, the frame to solve it from) for all unsolved frames, each after its source.

    Always taking the closest pair of a solved and an unsolved frame is Prim's algorithm, so the pairs are
    the minimum spanning tree of the graph in which the solved frames hang from one root.
    """
    root, solved = graph.shape[0], solved.astype(np.int32)  # SciPy 1.15's tree takes no other indices
    links = sparse.csr_array((np.full(len(solved), _TINY / 2), (np.zeros_like(solved), solved)), (1, root))
    tree = csgraph.minimum_spanning_tree(sparse.block_array([[graph, links.T], [links, None]], format="csr"))
    order, sources = csgraph.breadth_first_order(tree, root, directed=False)
    return [(int(frame), int(sources[frame])) for frame in order[1:] if sources[frame] != root]


def closest_of(
    descriptors: Descriptors, among: Int[np.ndarray, " among"], count: int
) -> Int[np.ndarray, "frames count"]:
    """For each frame, those that look most like it, the closest first."""
    candidates = descriptors[among].T
    blocks = (descriptors[start : start + _BLOCK] for start in range(0, len(descriptors), _BLOCK))
    return np.concatenate([among[np.argsort(-block @ candidates)[:, :count]] for block in blocks])


def _within(graph: sparse.csr_array, radius: float) -> sparse.csr_array:
    near = sparse.csr_array((graph.data <= radius, graph.indices, graph.indptr), graph.shape, copy=True)
    near.eliminate_zeros()
    return near + sparse.eye_array(graph.shape[0], dtype=bool, format="csr")
