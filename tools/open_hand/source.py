"""The slow step: right hands of sampled adults from Anny, cut at the wrist, with a reduced mesh.

Lengths are in millimetres. Joints and skinning weights are in OpenPose order; the tips weigh nothing.
"""

import numpy as np
from scipy import sparse

from handmill.hand.skeleton import TIPS
from handmill.hand.topology import rim_edges
from open_hand.remesh import Remesher

PEOPLE = 1000
VERTICES, RIM_VERTICES = 778, 16  # which gives MANO's 1,538 faces
HAND_LENGTH_MM = 185.0  # from the wrist to the middle fingertip, of an average adult
CUT_MM = 12.0  # how far the mesh reaches up the forearm
TARGETS = (
    "r-hand-fingers-length-incr",
    "r-hand-fingers-diameter-incr",
    "r-hand-fingers-distance-incr",
    "measure-wrist-circ-incr",
)


def sample_hands() -> dict[str, np.ndarray]:
    """Hands of one length in their own frames, their weights and tips, and the faces of the reduced mesh."""
    vertices, joints, weights, faces = _sample_anny()
    mean_vertices, mean_joints = vertices.mean(0), joints.mean(0)
    tips = [_tip(mean_vertices, weights[:, tip - 1], *mean_joints[tip - 2 : tip]) for tip in TIPS]
    joints[:, TIPS] = vertices[:, tips]
    vertices, joints = _in_hand_frame(vertices, joints)
    kept, faces = np.unique(faces[vertices[..., 0].mean(0)[faces].mean(1) < CUT_MM], return_inverse=True)
    vertices, weights, tips = vertices[:, kept], weights[kept], np.searchsorted(kept, tips).tolist()
    vertices[:, rim_edges(faces)[:, 0], 0] = CUT_MM + 2
    vertices = _smooth(vertices, faces)
    joints[:, TIPS] = vertices[:, tips]
    return {
        "vertices": vertices.astype(np.float32),
        "joints": joints,
        "weights": weights,
        "tips": np.array(tips),
        "faces": Remesher(vertices.mean(0), faces).reduce(VERTICES, RIM_VERTICES, fixed=tips),
    }


def _sample_anny() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    import anny
    import torch

    body = anny.Anny(local_changes="default")
    names = [
        "wrist.R",
        *(f"finger{finger}-{min(bone, 3)}.R" for finger in range(1, 6) for bone in range(1, 5)),
    ]
    bones = [body.bone_labels.index(name) for name in names]
    body_weights = np.zeros((len(body.template_vertices), body.bone_count))
    np.add.at(
        body_weights,
        (np.arange(len(body_weights))[:, None], body.vertex_bone_indices.numpy()),
        body.vertex_bone_weights.numpy(),
    )
    weights = body_weights[:, bones]
    weights[:, TIPS] = 0
    weights[:, 0] += body_weights[:, [body.bone_labels.index(f"metacarpal{i}.R") for i in range(1, 5)]].sum(1)
    faces = body.faces.numpy()
    on_arm = weights.sum(1) + body_weights[:, body.bone_labels.index("lowerarm02.R")] > 0.1
    kept, faces = np.unique(faces[on_arm[faces].all(1)], return_inverse=True)
    weights[:, 0] += 1 - weights.sum(1)  # the forearm's share

    random, vertices, joints = np.random.default_rng(0), [], []
    for _ in range(PEOPLE // 50):
        person = {name: random.beta(4, 4, 50) for name in body.phenotype_labels}
        person |= {"gender": random.random(50), "age": random.uniform(0.6, 0.9, 50)}
        changes = {name: random.normal(0, 0.3, 50).clip(-1, 1) for name in TARGETS}
        posed = body(
            phenotype_kwargs={name: torch.tensor(values) for name, values in person.items()},
            local_changes_kwargs={name: torch.tensor(values) for name, values in changes.items()},
        )
        vertices.append(posed["rest_vertices"][:, kept].numpy())
        joints.append(posed["rest_bone_heads"][:, bones].numpy())
    return np.concatenate(vertices), np.concatenate(joints), weights[kept], faces.reshape(-1, 3)


def _smooth(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Taubin's smoothing, which keeps the volume but flattens the nails: they would cost many vertices."""
    links = sparse.csr_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, axis=1).ravel())))
    identity = sparse.eye_array(links.shape[0])
    is_inside = ~np.isin(np.arange(links.shape[0]), rim_edges(faces))
    laplacian = sparse.diags_array(is_inside * 1.0) @ (links / links.sum(1)[:, None] - identity)
    step = (identity - 0.52 * laplacian) @ (identity + 0.5 * laplacian)
    smoothing = step @ step @ step
    return np.array([smoothing @ hand for hand in vertices])


def _tip(vertices: np.ndarray, weight: np.ndarray, start: np.ndarray, end: np.ndarray) -> int:
    """The vertex of a last bone that lies furthest along it."""
    own = np.flatnonzero(weight > 0.5)
    reach = (vertices[own] - end) @ (end - start)
    cap = vertices[own[reach > 0.85 * reach.max()]].mean(0)
    return int(own[(vertices[own] @ (cap - end)).argmax()])


def _in_hand_frame(vertices: np.ndarray, joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wrist at the origin, the middle knuckle along -x, and the knuckles' line in the x-z plane."""
    x = joints[:, 0] - joints[:, 9]
    y = np.cross(joints[:, 5] - joints[:, 17], x)
    axes = np.stack([x, y, np.cross(x, y)], axis=-1)
    length = np.linalg.norm(np.diff(joints[:, [0, 9, 10, 11, 12]], axis=1), axis=-1).sum(1)
    axes *= HAND_LENGTH_MM / length[:, None, None] / np.linalg.norm(axes, axis=1, keepdims=True)
    return (vertices - joints[:, :1]) @ axes, (joints - joints[:, :1]) @ axes
