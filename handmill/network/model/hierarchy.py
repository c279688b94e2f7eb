"""Ever coarser meshes by quadric collapse, and the barycentric way back up (Kulon et al., section 4.2)."""

import numpy as np
from jaxtyping import Float
from scipy import sparse

from handmill.hand.decimation import Decimator
from handmill.hand.topology import Faces

Points = Float[np.ndarray, "points 3"]

COARSER_SIZES = {392: 12, 197: 8, 100: 6, 51: 4}  # vertices, and those of them on the rim


def coarsen(template: Points, faces: Faces) -> list[Faces]:
    """The faces of each level, coarsest first. All of them index `template`."""
    decimator = Decimator(template.astype(float), faces)
    return [*reversed([decimator.reduce(*sizes) for sizes in COARSER_SIZES.items()]), faces]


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
