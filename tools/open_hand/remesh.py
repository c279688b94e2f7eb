"""Decimation that also flips thin triangles, which gives a mesh fit to be a model's own."""

from handmill.hand.decimation import Decimator, Triangle


class Remesher(Decimator):
    min_valence, max_valence = 4, 9

    def collapse_cheapest(self, count: int, locked: set[int]) -> None:
        super().collapse_cheapest(count, locked)
        for a in sorted(self.around):
            for b in sorted(self.neighbours(a)):
                if a < b and len(pair := self.around[a] & self.around[b]) == 2:
                    self.flip_if_better(a, b, pair)

    def flip_if_better(self, a: int, b: int, pair: set[Triangle]) -> None:
        old = sorted(pair, key=lambda face: face[face.index(a) - 1] == b)  # the face with a -> b first
        c, d = (sum(face) - a - b for face in old)
        valence = [len(self.neighbours(vertex)) for vertex in (a, b, c, d)]
        if (
            d in self.neighbours(c)
            or min(valence[:2]) <= self.min_valence
            or max(valence[2:]) >= self.max_valence
        ):
            return
        new = [(a, d, c), (b, c, d)]
        normals, quality = self.measure(old + new)
        evens_valence = sum(valence[:2]) - sum(valence[2:]) - 2
        is_better = quality[2:].min() + 0.06 * evens_valence > quality[:2].min() + 0.02
        if is_better and normals[2] @ normals[3] > min(0.8, normals[0] @ normals[1]) - 0.1:
            self.replace(pair, new)
