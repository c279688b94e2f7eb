"""Ever coarser meshes by quadric collapse, and the barycentric way back up (Kulon et al., section 4.2)."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy import sparse

from handmill.errors import UsageError
from handmill.hand.topology import Faces

Points = Float[np.ndarray, "points 3"]

COARSER_SIZES = (392, 197, 100, 51)
# The cost of an edge's length beside that of leaving the surface. It keeps vertices on the flat palm.
_EVENNESS = 0.05


def coarsen(template: Points, faces: Faces) -> list[Faces]:
    """The faces of each level, coarsest first. All of them index `template`."""
    surface = _Surface(template, faces)
    return [*reversed([surface.reduce_to(size) for size in COARSER_SIZES]), faces]


def renumbered(faces: Faces) -> Faces:
    """The faces over only the vertices that they use, which keep their order."""
    return np.searchsorted(np.unique(faces), faces)


def upsampling(template: Points, coarse: Faces, fine: Faces) -> sparse.csr_array:
    """Places each fine vertex at the nearest point of the coarse surface. A kept vertex is copied."""
    points = template[np.unique(fine)].astype(float)
    corners = template[coarse].astype(float)
    weights = _nearest_barycentric(points[:, None], corners)
    gaps = np.einsum("pfc,fcx->pfx", weights, corners) - points[:, None]
    nearest, rows = np.vecdot(gaps, gaps).argmin(axis=1), np.arange(len(points))
    entries = weights[rows, nearest].round(9).ravel(), (rows.repeat(3), renumbered(coarse)[nearest].ravel())
    matrix = sparse.csr_array(entries, shape=(len(points), len(np.unique(coarse))))
    matrix.eliminate_zeros()
    return matrix


def _nearest_barycentric(
    points: Float[np.ndarray, "points 1 3"], corners: Float[np.ndarray, "faces 3 3"]
) -> Float[np.ndarray, "points faces 3"]:
    """For every pair, the triangle's point nearest to the point: inside it, or else on one of its sides."""
    spans = corners[:, 1:] - corners[:, :1]
    along = np.einsum("pfx,fxs->pfs", points - corners[:, 0], np.linalg.pinv(spans))
    best = np.concatenate([1 - along.sum(axis=-1, keepdims=True), along], axis=-1)
    least = np.where((best >= 0).all(axis=-1), -1.0, np.inf)
    for start, end in ((0, 1), (1, 2), (2, 0)):
        side, offset = corners[:, end] - corners[:, start], points - corners[:, start]
        share = (np.vecdot(offset, side) / np.vecdot(side, side)).clip(0, 1)[..., None]
        distance = np.linalg.norm(offset - share * side, axis=-1)
        on_side = (1 - share) * np.eye(3)[start] + share * np.eye(3)[end]
        best, least = np.where((distance < least)[..., None], on_side, best), np.minimum(least, distance)
    return best


class _Surface:
    """A manifold that loses one vertex at a time to a neighbour (Garland and Heckbert 1997)."""

    def __init__(self, template: Points, faces: Faces) -> None:
        self.points = np.c_[template, np.ones(len(template))]
        self.faces = faces.copy()
        self.touching: dict[int, set[int]] = defaultdict(set)
        for number, face in enumerate(faces.tolist()):
            for vertex in face:
                self.touching[vertex].add(number)
        normals = self.normals(faces)
        planes = np.c_[normals, -np.vecdot(normals, template[faces[:, 0]])]
        self.quadrics = np.zeros((len(template), 4, 4))
        np.add.at(self.quadrics, faces, np.einsum("fi,fj->fij", planes, planes)[:, None])
        # The squared distance to a vertex is a quadric too.
        offsets = np.concatenate([np.tile(np.eye(3), (len(template), 1, 1)), -template[..., None]], axis=2)
        self.quadrics += _EVENNESS * offsets.mT @ offsets

    def reduce_to(self, size: int) -> Faces:
        queue = sorted(offer for vertex in self.touching for offer in self.offers(vertex))
        while len(self.touching) > size:
            if not queue:
                raise UsageError(f"the hand model's mesh cannot be reduced to {size} vertices")
            offer = heapq.heappop(queue)
            _, source, target = offer
            if self.can_merge(source, target) and offer == self.offer(source, target):
                self.merge(source, target)
                for vertex in self.ring(target) | {target}:
                    for fresh in self.offers(vertex):
                        heapq.heappush(queue, fresh)
        return self.faces[sorted(set().union(*self.touching.values()))]

    def normals(self, faces: Faces) -> Points:
        a, b, c = self.points[faces.T, :3]
        normals = np.cross(b - a, c - a)
        return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)

    def ring(self, vertex: int) -> set[int]:
        return set(self.faces[list(self.touching[vertex])].ravel().tolist()) - {vertex}

    def offer(self, source: int, target: int) -> tuple[float, int, int]:
        point = self.points[target]
        return float(point @ (self.quadrics[source] + self.quadrics[target]) @ point), source, target

    def offers(self, source: int) -> Iterator[tuple[float, int, int]]:
        return (self.offer(source, target) for target in self.ring(source))

    def can_merge(self, source: int, target: int) -> bool:
        """Whether the surface stays a manifold with its rim, and no face turns over."""
        if source not in self.touching or target not in self.touching:
            return False
        ring, shared = self.ring(source), self.touching[source] & self.touching[target]
        sides_of_edge = 1 if len(ring) > len(self.touching[source]) else 2  # the rim moves only along itself
        opposite = ring & self.ring(target)
        if not len(shared) == len(opposite) == sides_of_edge:
            return False
        if any(len(self.ring(vertex)) <= 3 for vertex in opposite):
            return False
        moving = self.faces[list(self.touching[source] - shared)]
        moved = np.where(moving == source, target, moving)
        return bool((np.vecdot(self.normals(moving), self.normals(moved)) > 0.1).all())

    def merge(self, source: int, target: int) -> None:
        shared = self.touching[source] & self.touching[target]
        for vertex in self.faces[list(shared)].ravel().tolist():
            self.touching[vertex] -= shared
        moving = list(self.touching.pop(source))
        self.faces[moving] = np.where(self.faces[moving] == source, target, self.faces[moving])
        self.touching[target].update(moving)
        self.quadrics[target] += self.quadrics[source]
