"""The person's bone lengths and skin, learnt from the reference frames together with their poses."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse
from scipy.sparse import csgraph

from handmill.annotation.descent import DAMPING, POINT, SLOPE, Term, gather, linearise, weighted_system
from handmill.annotation.rig import JOINTS, Pose, Rig, Shape, stepped
from handmill.hand.model import HandModel
from handmill.hand.topology import edges_of

MOST_FRAMES = 80
_STEPS = 8
# A shape is estimated as standard deviations: of the betas, the joints' offsets, and the skin's modes.
_BETAS, _OFFSETS, _SKIN_MODES = 10, 3 * JOINTS, 120
_OFFSET_SIGMA_MM, _SKIN_SIGMA_MM = 1.8, 0.1


def learn_shape(
    model: HandModel, poses: Sequence[Pose], terms: Sequence[Sequence[Term]], *, betas_only: bool = False
) -> Rig:
    """Gauss-Newton over the shape and all poses, with each frame's pose eliminated (Schur's complement)."""
    values, rig = np.zeros(_BETAS + _OFFSETS + _SKIN_MODES), Rig(model)
    free = _BETAS if betas_only else len(values)
    for _ in range(_STEPS):
        system, responses = np.column_stack([np.eye(free), values[:free]]), []
        for pose, frame_terms in zip(poses, terms, strict=True):
            reduced, response = _eliminate_pose(rig, pose, frame_terms, free)
            system += reduced
            responses.append(response)
        step = -np.linalg.solve(system[:, :-1], system[:, -1])
        poses = [
            stepped(pose, -each @ np.append(step, 1)) for pose, each in zip(poses, responses, strict=True)
        ]
        values[:free] += step
        betas, offsets, skin = np.split(values.copy(), [_BETAS, _BETAS + _OFFSETS])
        rig = Rig(
            model, Shape(betas, _OFFSET_SIGMA_MM * offsets.reshape(-1, 3), _skin_modes(model)[JOINTS:] @ skin)
        )
    return rig


def _eliminate_pose(rig: Rig, pose: Pose, terms: Sequence[Term], free: int) -> tuple[np.ndarray, np.ndarray]:
    """The frame's Hessian and gradient in the shape alone, and how its pose follows a step in the shape."""
    posed = rig.posed(pose)
    rows = gather(terms, posed)
    _, gradient, hessian = linearise(rig, pose, posed, rows)
    system, weights, _ = weighted_system(rows, posed.points, posed.hinges, rig.reach)
    points, slopes = rows[:, POINT].astype(int), rows[:, SLOPE] * weights[:, None]
    offsets = _OFFSET_SIGMA_MM * np.eye(_OFFSETS, rig.rest.size).reshape(_OFFSETS, -1, 3)
    directions = [*rig.beta_directions, *offsets][:free]
    moves = np.stack([rig.posed(pose, rig.rest + each).points for each in directions]) - posed.points
    by_skin = np.vecdot(slopes, posed.normals[points])[:, None] * _skin_modes(rig.model)[points]
    by_shape = np.hstack([np.einsum("brx,rx->rb", moves.take(points, axis=1), slopes), by_skin])[:, :free]
    coupling = by_shape.T @ system
    response = np.linalg.solve(hessian + DAMPING, np.column_stack([coupling[:, :-1].T, gradient]))
    return np.column_stack([by_shape.T @ by_shape, coupling[:, -1]]) - coupling[:, :-1] @ response, response


@lru_cache(maxsize=2)
def _skin_modes(model: HandModel) -> Float[np.ndarray, "799 modes"]:
    """The smoothest functions on the mesh, in millimetres for one standard deviation."""
    count, edges = len(model.v_template), edges_of(model.faces)
    linked = sparse.coo_array((np.ones(len(edges)), edges.T), (count, count)).toarray()
    _, modes = linalg.eigh(csgraph.laplacian(linked + linked.T), subset_by_index=(0, _SKIN_MODES - 1))
    return np.pad(modes * np.sqrt(count) * _SKIN_SIGMA_MM, ((JOINTS, 0), (0, 0)))
