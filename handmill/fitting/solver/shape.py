"""One person's bone lengths and skin, learnt from several frames together with their poses."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse
from scipy.sparse import csgraph

from handmill.fitting.solver.descent import DAMPING, linearise
from handmill.fitting.solver.residuals import POINT, SLOPE, Term
from handmill.fitting.solver.rig import BETAS, JOINTS, Pose, Rig, Shape, stepped, with_joints
from handmill.hand.model import HandModel
from handmill.hand.topology import edges_of

MOST_FRAMES = 80
_STEPS = 8
# A shape is estimated as standard deviations: of the betas, the joints' offsets, and the skin's modes.
_OFFSETS, _SKIN_MODES = 3 * JOINTS, 120
_OFFSET_SIGMA_MM, _SKIN_SIGMA_MM = 1.8, 0.1


def learn_shape(
    model: HandModel, poses: Sequence[Pose], terms: Sequence[Sequence[Term]], *, betas_only: bool = False
) -> Rig:
    """Gauss-Newton over the shape and all poses, with each frame's pose eliminated (Schur's complement)."""
    values, rig = np.zeros(BETAS + _OFFSETS + _SKIN_MODES), Rig(model)
    free = BETAS if betas_only else len(values)
    for _ in range(_STEPS):
        moves = np.ascontiguousarray(_moves(rig)[..., :free])
        system, responses = np.column_stack([np.eye(free), values[:free]]), []
        for pose, frame_terms in zip(poses, terms, strict=True):
            reduced, response = _eliminate_pose(rig, pose, frame_terms, moves)
            system += reduced
            responses.append(response)
        step = -np.linalg.solve(system[:, :-1], system[:, -1])
        poses = [
            stepped(pose, -each @ np.append(step, 1)) for pose, each in zip(poses, responses, strict=True)
        ]
        values[:free] += step
        betas, offsets, skin = np.split(values.copy(), [BETAS, BETAS + _OFFSETS])
        offsets_mm, skin_mm = _OFFSET_SIGMA_MM * offsets.reshape(-1, 3), _skin_modes(model)[JOINTS:] @ skin
        rig = Rig(model, Shape(betas, offsets_mm, skin_mm))
    return rig


def _eliminate_pose(
    rig: Rig, pose: Pose, terms: Sequence[Term], moves: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The frame's Hessian and gradient in the shape alone, and how its pose follows a step in the shape."""
    _, gradient, hessian, rows, system, weights = linearise(rig, pose, posed := rig.posed(pose), terms)
    by_shape = rig.by_rest(posed, rows[:, POINT].astype(int), rows[:, SLOPE] * weights[:, None], moves)
    coupling = by_shape.T @ system
    response = np.linalg.solve(hessian + DAMPING, np.column_stack([coupling[:, :-1].T, gradient]))
    return np.column_stack([by_shape.T @ by_shape, coupling[:, -1]]) - coupling[:, :-1] @ response, response


def _moves(rig: Rig) -> Float[np.ndarray, "799 3 values"]:
    """How one standard deviation of each value moves the flat hand."""
    betas = with_joints(rig.model, rig.model.shapedirs.reshape(-1, 3 * BETAS)).reshape(-1, 3, BETAS)
    offsets = _OFFSET_SIGMA_MM * np.eye(rig.rest.size, _OFFSETS).reshape(-1, 3, _OFFSETS)
    return np.concatenate([betas, offsets, rig.normals[..., None] * _skin_modes(rig.model)[:, None]], axis=2)


@lru_cache(maxsize=2)
def _skin_modes(model: HandModel) -> Float[np.ndarray, "799 modes"]:
    """The smoothest functions on the mesh, in millimetres for one standard deviation."""
    count, edges = len(model.v_template), edges_of(model.faces)
    linked = sparse.coo_array((np.ones(len(edges)), edges.T), (count, count)).toarray()
    _, modes = linalg.eigh(csgraph.laplacian(linked + linked.T), subset_by_index=(0, _SKIN_MODES - 1))
    return np.pad(modes * np.sqrt(count) * _SKIN_SIGMA_MM, ((JOINTS, 0), (0, 0)))
