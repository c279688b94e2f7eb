"""A forearm for rendered hands: a tube that continues the mesh's open wrist."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from handmill.hand.topology import Faces, rim_edges

# Each ring's distance from the wrist's rim in metres, and its girth as a multiple of the rim's.
RINGS = ((0.012, 1.0), (0.04, 1.08), (0.1, 1.35), (0.2, 1.6))


class Forearm:
    """`faces` are those of hand and forearm together, whose vertices follow the hand's, ring by ring.

    `hand_vertex` is the vertex of the hand that each of them stems from, to carry colours over.
    """

    def __init__(self, faces: Faces, rings: Sequence[tuple[float, float]] = RINGS) -> None:
        rim, count = rim_edges(faces), faces.max() + 1
        around = np.searchsorted(rim[:, 0], rim)
        edges = np.array([rim, *(count + ring * len(rim) + around for ring in range(len(rings)))])
        quads = np.concatenate([edges[:-1], edges[1:]], axis=2)
        self.faces = np.concatenate([faces, quads[..., [1, 0, 2, 1, 2, 3]].reshape(-1, 3)])
        self.hand_vertex = np.r_[np.arange(count), np.tile(rim[:, 0], len(rings))]
        self._rim, self._rings = rim[:, 0], rings

    def attached_to(
        self, vertices: Float[np.ndarray, "778 3"], to_elbow: Float[np.ndarray, "3"]
    ) -> Float[np.ndarray, "vertices 3"]:
        """The vertices of hand and forearm, in metres. A straight wrist has `to_elbow` along the hand's x."""
        centre, axis = vertices[self._rim].mean(axis=0), to_elbow / np.linalg.norm(to_elbow)
        spokes = vertices[self._rim] - centre
        return np.concatenate(
            [vertices, *(centre + far * axis + girth * spokes for far, girth in self._rings)]
        )
