"""Ever coarser meshes by quadric collapse, and the barycentric way back up (Kulon et al., section 4.2)."""

from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.spatial.distance import cdist

from handmill.hand.decimation import Decimator
from handmill.hand.model import HandModel
from handmill.hand.topology import Faces

Points = Float[np.ndarray, "points 3"]

COARSER_SIZES = {392: 12, 197: 8, 100: 6, 51: 4}  # vertices, and those of them on the rim


def coarsen(template: Points, faces: Faces) -> list[Faces]:
    """The faces of each level, coarsest first. All of them index `template`."""
    decimator = Decimator(template.astype(float), faces)
    return [*reversed([decimator.reduce(*sizes) for sizes in COARSER_SIZES.items()]), faces]


@lru_cache(maxsize=2)
def levels_of(model: HandModel) -> list[Faces]:
    return coarsen(model.v_template, model.faces)


def renumbered(faces: Faces) -> Faces:
    """The faces over only the vertices that they use, which keep their order."""
    return np.searchsorted(np.unique(faces), faces)


def upsampling(template: Points, coarse: Faces, fine: Faces) -> sparse.csr_array:
    """Places each fine vertex at the nearest point of the coarse surface. A kept vertex is copied."""
    points = template[np.unique(fine)].astype(float)
    corners = template[coarse].astype(float)
    candidates = _near_faces(points, corners)
    weights = _nearest_barycentric(points[:, None], corners, candidates)
    gaps = np.einsum("pfc,pfcx->pfx", weights, corners[candidates]) - points[:, None]
    nearest, rows = np.vecdot(gaps, gaps).argmin(axis=1), np.arange(len(points))
    columns = renumbered(coarse)[candidates[rows, nearest]]
    entries = weights[rows, nearest].round(9).ravel(), (rows.repeat(3), columns.ravel())
    matrix = sparse.csr_array(entries, shape=(len(points), len(np.unique(coarse))))
    matrix.eliminate_zeros()
    return matrix


def _near_faces(points: Points, corners: Float[np.ndarray, "faces 3 3"]) -> Int[np.ndarray, "points near"]:
    """All whose bounding ball comes as near as the nearest corner, and some more to fill the row."""
    centres = corners.mean(axis=1)
    least = cdist(points, centres) - np.linalg.norm(corners - centres[:, None], axis=-1).max(axis=1)
    most = cdist(points, corners.reshape(-1, 3)).min(axis=1, keepdims=True) + 1e-9
    return np.sort(least.argsort(axis=1)[:, : (least <= most).sum(axis=1).max()], axis=1)


def _nearest_barycentric(
    points: Float[np.ndarray, "points 1 3"],
    corners: Float[np.ndarray, "faces 3 3"],
    faces: Int[np.ndarray, "points near"],
) -> Float[np.ndarray, "points near 3"]:
    """For every pair, the triangle's point nearest to the point: inside it, or else on one of its sides."""
    inverse_spans, corners = np.linalg.pinv(corners[:, 1:] - corners[:, :1])[faces], corners[faces]
    along = np.einsum("pfx,pfxs->pfs", points - corners[:, :, 0], inverse_spans)
    best = np.concatenate([1 - along.sum(axis=-1, keepdims=True), along], axis=-1)
    least = np.where((best >= 0).all(axis=-1), -1.0, np.inf)
    for start, end in ((0, 1), (1, 2), (2, 0)):
        side, offset = corners[:, :, end] - corners[:, :, start], points - corners[:, :, start]
        share = (np.vecdot(offset, side) / np.vecdot(side, side)).clip(0, 1)[..., None]
        distance = np.linalg.norm(offset - share * side, axis=-1)
        on_side = (1 - share) * np.eye(3)[start] + share * np.eye(3)[end]
        best, least = np.where((distance < least)[..., None], on_side, best), np.minimum(least, distance)
    return best
