"""Reduce a triangle mesh with one boundary loop to a subset of its vertices, keeping it a manifold."""

import heapq
from collections import defaultdict

import numpy as np
from jaxtyping import Float

from handmill.hand.topology import Faces, rim_edges

Triangle = tuple[int, int, int]

EVENNESS = 0.012  # the cost of a long edge, against that of leaving the surface
MAX_VALENCE = 9
MIN_QUALITY = 0.25


def boundary_loop(faces: Faces) -> list[int]:
    """The vertices of the only boundary, in order."""
    following = dict(rim_edges(faces).tolist())
    loop = [min(following)]
    while following[loop[-1]] != loop[0]:
        loop.append(following[loop[-1]])
    if len(loop) != len(following):
        raise ValueError("the mesh has more than one boundary")
    return loop


def decimate(
    vertices: Float[np.ndarray, "vertices 3"], faces: Faces, count: int, rim_count: int, fixed: list[int]
) -> Faces:
    """Faces over `count` vertices, `fixed` among them and `rim_count` on the boundary.

    Collapses half-edges in order of quadric error (Garland and Heckbert 1997), then flips thin triangles.
    """
    mesh, rim = _Mesh(vertices, faces), boundary_loop(faces)
    while len(rim) > rim_count:
        gaps = np.linalg.norm(vertices[np.roll(rim, 1)] - vertices[np.roll(rim, -1)], axis=1)
        index = int(gaps.argmin())
        mesh.collapse(rim[index], rim[index - 1])
        del rim[index]
    while len(mesh.around) > count:
        before = len(mesh.around)
        mesh.collapse_cheapest(max(count, before - 100), locked={*rim, *fixed})
        mesh.flip_edges()
        if len(mesh.around) == before:
            raise ValueError(f"no edge can be collapsed at {before} vertices")
    return np.array(sorted(set().union(*mesh.around.values())))


class _Mesh:
    def __init__(self, vertices: np.ndarray, faces: Faces) -> None:
        self.vertices = vertices
        self.around: dict[int, set[Triangle]] = defaultdict(set)
        self.replace(set(), [tuple(face) for face in faces.tolist()])
        normals = self.measure(faces)[0]
        planes = np.c_[normals, -(normals * vertices[faces[:, 0]]).sum(1)]
        self.quadrics = np.zeros((len(vertices), 4, 4))
        np.add.at(self.quadrics, faces, (planes[:, :, None] * planes[:, None])[:, None])
        self.quadrics /= np.bincount(faces.ravel())[:, None, None]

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

    def moved_faces(self, source: int, target: int) -> tuple[list[Triangle], list[Triangle]]:
        old = sorted(self.around[source] - self.around[target])
        return old, [tuple(target if vertex == source else vertex for vertex in face) for face in old]

    def collapse(self, source: int, target: int) -> None:
        self.replace(set(self.around[source]), self.moved_faces(source, target)[1])
        self.quadrics[target] += self.quadrics[source]
        del self.around[source]

    def cost(self, source: int, target: int) -> float:
        point = np.append(self.vertices[target], 1)
        length_squared = np.square(self.vertices[source] - self.vertices[target]).sum()
        return point @ self.quadrics[source] @ point + EVENNESS * length_squared

    def may_collapse(self, source: int, target: int) -> bool:
        ours, theirs = self.neighbours(source), self.neighbours(target)
        if target not in ours or len(ours & theirs) != 2 or len(ours | theirs) - 2 > MAX_VALENCE:
            return False
        if any(len(self.neighbours(vertex)) <= 4 for vertex in ours & theirs):
            return False
        (normals, quality), (new_normals, new_quality) = map(self.measure, self.moved_faces(source, target))
        return (normals * new_normals).sum(1).min() > 0.3 and new_quality.min() > min(MIN_QUALITY, *quality)

    def collapse_cheapest(self, count: int, locked: set[int]) -> None:
        queue = [(self.cost(a, b), a, b) for a in self.around.keys() - locked for b in self.neighbours(a)]
        heapq.heapify(queue)
        touched: set[int] = set()
        while queue and len(self.around) > count:
            _, source, target = heapq.heappop(queue)
            if not touched & {source, target} and self.may_collapse(source, target):
                self.collapse(source, target)
                touched |= {source, target}

    def flip_edges(self) -> None:
        for a in sorted(self.around):
            for b in sorted(self.neighbours(a)):
                if a < b and len(pair := self.around[a] & self.around[b]) == 2:
                    self.flip_if_better(a, b, pair)

    def flip_if_better(self, a: int, b: int, pair: set[Triangle]) -> None:
        old = sorted(pair, key=lambda face: face[face.index(a) - 1] == b)  # the face with a -> b first
        c, d = (sum(face) - a - b for face in old)
        valence = [len(self.neighbours(vertex)) for vertex in (a, b, c, d)]
        if d in self.neighbours(c) or min(valence[:2]) <= 4 or max(valence[2:]) >= MAX_VALENCE:
            return
        new = [(a, d, c), (b, c, d)]
        normals, quality = self.measure(old + new)
        evens_valence = sum(valence[:2]) - sum(valence[2:]) - 2
        is_better = quality[2:].min() + 0.06 * evens_valence > quality[:2].min() + 0.02
        if is_better and normals[2] @ normals[3] > min(0.8, normals[0] @ normals[1]) - 0.1:
            self.replace(pair, new)
