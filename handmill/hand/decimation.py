"""Reducing a mesh with one boundary to a subset of its vertices (Garland and Heckbert 1997)."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from handmill.errors import UsageError
from handmill.hand.topology import Faces, rim_edges

Triangle = tuple[int, ...]

_EVENNESS = 0.012  # the cost of a long edge, against that of leaving the surface
_MIN_QUALITY = 0.25
_COLLAPSES_A_PASS = 100


class Decimator:
    """A manifold that loses vertices by half-edge collapses. `around` has the faces of those left."""

    min_valence, max_valence = 3, 13

    def __init__(self, vertices: Float[np.ndarray, "vertices 3"], faces: Faces) -> None:
        self.vertices, self.around = vertices, defaultdict[int, set[Triangle]](set)
        self.replace(set(), [tuple(face) for face in faces.tolist()])
        normals = self.measure(faces)[0]
        planes = np.c_[normals, -(normals * vertices[faces[:, 0]]).sum(1)]
        self.quadrics = np.zeros((len(vertices), 4, 4))
        np.add.at(self.quadrics, faces, (planes[:, :, None] * planes[:, None])[:, None])
        self.quadrics /= np.bincount(faces.ravel())[:, None, None]

    @property
    def faces(self) -> Faces:
        return np.array(sorted(set().union(*self.around.values())))

    def reduce(self, count: int, rim_count: int, fixed: Collection[int] = ()) -> Faces:
        """The faces over `count` vertices, with `fixed` among them and `rim_count` on the boundary."""
        while len(rim := dict(rim_edges(self.faces).tolist())) > rim_count:
            edges = [(b, a) for a, b in rim.items() if len(self.neighbours(a) & self.neighbours(b)) == 1]
            self._collapse(*min(edges, key=lambda edge: self._length_squared(rim[edge[0]], edge[1])))
        while (before := len(self.around)) > count:
            self.collapse_cheapest(max(count, before - _COLLAPSES_A_PASS), locked={*rim, *fixed})
            if len(self.around) == before:
                raise UsageError(f"the hand model's mesh cannot be reduced to {count} vertices")
        return self.faces

    def collapse_cheapest(self, count: int, locked: set[int]) -> None:
        """One pass towards `count` vertices, over edges that share none."""
        offers = [(self._cost(a, b), a, b) for a in self.around.keys() - locked for b in self.neighbours(a)]
        touched: set[int] = set()
        for _, a, b in sorted(offers):
            if len(self.around) > count and not touched & {a, b} and self._may_collapse(a, b):
                self._collapse(a, b)
                touched |= {a, b}

    def measure(self, faces: Faces | list[Triangle]) -> tuple[np.ndarray, np.ndarray]:
        """Unit normals, and qualities from 0 (a line) to 1 (equilateral)."""
        corners = self.vertices[np.array(faces)]
        edges = corners - corners[:, [1, 2, 0]]
        normals = np.cross(edges[:, 0], edges[:, 1])
        size = np.linalg.norm(normals, axis=1) + 1e-12
        return normals / size[:, None], 2 * 3**0.5 * size / np.square(edges).sum((1, 2))

    def neighbours(self, vertex: int) -> set[int]:
        return {other for face in self.around[vertex] for other in face} - {vertex}

    def replace(self, old: set[Triangle], new: list[Triangle]) -> None:
        for vertex in {vertex for face in old for vertex in face}:
            self.around[vertex] -= old
        for face in new:
            for vertex in face:
                self.around[vertex].add(face)

    def _moved_faces(self, source: int, target: int) -> tuple[list[Triangle], list[Triangle]]:
        old = sorted(self.around[source] - self.around[target])
        return old, [tuple(target if vertex == source else vertex for vertex in face) for face in old]

    def _collapse(self, source: int, target: int) -> None:
        self.replace(set(self.around[source]), self._moved_faces(source, target)[1])
        self.quadrics[target] += self.quadrics[source]
        del self.around[source]

    def _cost(self, source: int, target: int) -> float:
        point = np.append(self.vertices[target], 1)
        return point @ self.quadrics[source] @ point + _EVENNESS * self._length_squared(source, target)

    def _length_squared(self, a: int, b: int) -> float:
        return np.square(self.vertices[a] - self.vertices[b]).sum()

    def _may_collapse(self, source: int, target: int) -> bool:
        ours, theirs = self.neighbours(source), self.neighbours(target)
        if target not in ours or len(ours & theirs) != 2 or len(ours | theirs) - 2 > self.max_valence:
            return False
        if any(len(self.neighbours(vertex)) <= self.min_valence for vertex in ours & theirs):
            return False
        (normals, quality), (new_normals, new_quality) = map(self.measure, self._moved_faces(source, target))
        return (normals * new_normals).sum(1).min() > 0.3 and new_quality.min() > min(_MIN_QUALITY, *quality)
