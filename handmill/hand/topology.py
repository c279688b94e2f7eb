"""How a mesh's vertices are joined."""

import numpy as np
from jaxtyping import Int

Faces = Int[np.ndarray, "faces 3"]
Edges = Int[np.ndarray, "edges 2"]


def edges_of(faces: Faces) -> Edges:
    """Each edge once, from its lower vertex to its higher."""
    return np.unique(np.sort(_half_edges(faces), axis=1), axis=0)


def rim_edges(faces: Faces) -> Edges:
    """The edges around the open wrist, in the direction of their faces, sorted by their first vertex."""
    edges, count = np.unique(_half_edges(faces), axis=0), faces.max() + 1
    return edges[~np.isin(edges @ [count, 1], edges @ [1, count])]


def _half_edges(faces: Faces) -> Edges:
    return faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
