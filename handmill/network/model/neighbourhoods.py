"""What a mesh convolution reads for each vertex: one sparse matrix for each tap of its kernel."""

from collections import defaultdict

import numpy as np
from jaxtyping import Int
from scipy import sparse

from handmill.hand.topology import Faces, edges_of

PADDING = -1
_WHOLE_DISKS = 0.75  # the share of a level's vertices whose spirals are long enough for all of the 2-disk
_CHEBYSHEV_TERMS = 3


def spirals(faces: Faces) -> Int[np.ndarray, "vertices length"]:
    """Each vertex, then its first and second rings, clockwise from outside, cut or padded to one length."""
    rings = _clockwise_rings(faces)
    disks = [_two_disk(vertex, rings) for vertex in range(len(rings))]
    length = int(np.quantile([len(disk) for disk in disks], _WHOLE_DISKS))
    return np.array([(disk + [PADDING] * length)[:length] for disk in disks])


def spiral_taps(faces: Faces) -> list[sparse.csr_array]:
    """Tap l picks the l-th vertex of each spiral, or the padding's zero (Kulon et al., equation 9)."""
    order = spirals(faces)
    picks = sparse.eye_array(len(order) + 1, len(order), format="csr")  # the last row is empty
    return [picks[column] for column in order.T]


def spectral_taps(faces: Faces) -> list[sparse.csr_array]:
    """Chebyshev polynomials of the normalised Laplacian, as in CoMA (Ranjan et al. 2018)."""
    edges = edges_of(faces)
    starts, ends = np.concatenate([edges, edges[:, ::-1]]).T
    degree = np.bincount(starts)
    shifted_laplacian = sparse.csr_array((-1 / np.sqrt(degree[starts] * degree[ends]), (starts, ends)))
    taps = [sparse.eye_array(len(degree), format="csr"), shifted_laplacian]
    while len(taps) < _CHEBYSHEV_TERMS:
        taps.append(2 * shifted_laplacian @ taps[-1] - taps[-2])
    return taps


def _clockwise_rings(faces: Faces) -> dict[int, list[int]]:
    """A ring starts at its lowest vertex; on the rim, where it is open, at its end."""
    following: dict[int, dict[int, int]] = defaultdict(dict)
    for a, b, c in faces.tolist():
        following[a][c], following[b][a], following[c][b] = b, c, a
    rings = {}
    for vertex, after in following.items():
        ring = [min(after.keys() - after.values() or after)]
        while after.get(ring[-1], ring[0]) not in ring:
            ring.append(after[ring[-1]])
        rings[vertex] = ring
    return rings


def _two_disk(vertex: int, rings: dict[int, list[int]]) -> list[int]:
    disk = [vertex, *rings[vertex]]
    for neighbour in rings[vertex]:
        turn = rings[neighbour].index(vertex)
        disk += rings[neighbour][turn:] + rings[neighbour][:turn]
    return list(dict.fromkeys(disk))
