"""Derive the built-in open hand from Anny (NAVER; Apache-2.0, with CC0 assets from MakeHuman).

    pip install anny==0.6.2
    python tools/build_open_hand.py SAMPLES.npz DATA/joints3d

The first run samples Anny into SAMPLES.npz, which takes minutes. Later runs read that file, need no Anny
and take seconds: they place the joints and build the shape space from the tables below and from two
measured skeletons. Run tools/build_pose_corpus.py afterwards, since its angles are fitted with this hand.

Lengths are in millimetres and joints in OpenPose order. The fingers point along -x, the palm faces -y and
the thumb lies towards +z.
"""

import argparse
from pathlib import Path

import numpy as np
from open_hand import measured, rig
from open_hand.source import sample_hands

from handmill.hand.mano import PARENTS
from handmill.hand.model import OPEN_HAND, TO_OPENPOSE, HandModel
from handmill.hand.render import vertex_normals
from handmill.hand.skeleton import TIPS
from handmill.hand.skinning import pose_hand

THUMB, INDEX, MIDDLE, RING, LITTLE = (list(range(tip - 3, tip + 1)) for tip in TIPS)
FINGERS = INDEX + MIDDLE + RING + LITTLE
KNUCKLES, MIDDLE_JOINTS, END_JOINTS, FINGERTIPS = (FINGERS[level::4] for level in range(4))
MANO_JOINTS = np.argsort(TO_OPENPOSE)[:16]

PADDING_MM = 0.9  # gives back the girth that smoothing and the coarser mesh take
WRIST_TO_CREASE_MM = 8  # people who label pictures put the wrist nearer the palm than its pivot
SIZE_DEVIATION = 0.07  # the first beta is the size alone
SKIN_IMPORTANCE = 0.3  # of the skin against the joints, in choosing the next eight
MARKER_DEVIATION = 0.5  # the last beta leads to a skeleton of markers, which lies two deviations away


def pivot_moves(joints: np.ndarray) -> np.ndarray:
    """From Anny's pivots, which suit animation, to where hand datasets and detectors put the joints."""
    return (
        along(joints, KNUCKLES, -10)  # Anny's lie at the web of the fingers
        + along(joints, THUMB[:1], -10)
        + along(joints, THUMB[1:2], 3)
        + shift(THUMB[:1], y=-11, z=3)
        + along(joints, LITTLE[1:2], -1)
        + along(joints, LITTLE[2:3], 1.5)
    )


def proportions(joints: np.ndarray) -> list[np.ndarray]:
    """Independent ways in which people, and labelling conventions, differ; one standard deviation each."""
    return [
        shift([0], x=6),  # the palm's length
        shift([0], y=3.5),
        shift([0], z=3),
        shift(THUMB + FINGERS, z=0.08 * joints[THUMB[:1] * 4 + sorted(KNUCKLES * 4), 2]),  # its width
        shift(INDEX, y=1.2) + shift(LITTLE, y=1.8),  # its arch
        shift(INDEX, x=-1.2) + shift(RING, x=1) + shift(LITTLE, x=2.5),  # the slant of the knuckles
        along(joints, KNUCKLES, 4.5),
        along(joints, MIDDLE_JOINTS, 1.8),
        along(joints, END_JOINTS, 1.5),
        along(joints, FINGERTIPS, 2.5),
        lengthen(joints, FINGERS, 0.05),
        lengthen(joints, LITTLE, 0.06),
        lengthen(joints, INDEX, 0.025) - lengthen(joints, RING, 0.02),
        lengthen(joints, THUMB, 0.06),
        along(joints, THUMB[:1], 5),
        along(joints, THUMB[1:2], 3),
        along(joints, THUMB[3:], 2.5),
        shift(THUMB, y=4),
        shift(THUMB, z=3.5),
    ]


def shift(which: list[int], x: float = 0, y: float = 0, z: float | np.ndarray = 0) -> np.ndarray:
    moves = np.zeros((21, 3))
    moves[which, 0], moves[which, 1], moves[which, 2] = x, y, z
    return moves


def along(joints: np.ndarray, which: list[int], distance_mm: float) -> np.ndarray:
    """Slide joints towards their fingertips, leaving the others in place."""
    moves = np.zeros((21, 3))
    for joint in which:
        bone = joints[joint] - joints[joint - 1] if joint in TIPS else joints[joint + 1] - joints[joint]
        moves[joint] = distance_mm * bone / np.linalg.norm(bone)
    return moves


def lengthen(joints: np.ndarray, which: list[int], fraction: float) -> np.ndarray:
    """Scale whole fingers about their bases."""
    moves = np.zeros((21, 3))
    moves[which] = fraction * (joints[which] - joints[sorted(which[::4] * 4)])
    return moves


def shape_space(
    vertices: np.ndarray, joints: np.ndarray, weights: np.ndarray, markers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ten displacements of the vertices and of the joints, for unit-normal betas.

    Anny's people and `proportions` together form a Gaussian. Its principal components are taken over what
    neither the hand's size nor its pose can explain.
    """
    skin, bones = vertices.mean(0), joints.mean(0)
    designed, follow = np.array(proportions(bones)), rig.follow_joints(skin, bones, weights)
    of_skin = np.r_[(vertices - skin) / len(vertices) ** 0.5, follow @ designed]
    of_bones = np.r_[(joints - bones) / len(joints) ** 0.5, designed]
    features = np.c_[
        unexplained(of_bones, bones, rig.BASES) / len(bones) ** 0.5,
        SKIN_IMPORTANCE * unexplained(of_skin, skin, []) / len(skin) ** 0.5,
    ]
    mix, spread, _ = np.linalg.svd(features, full_matrices=False)
    mix = mix[:, :8] * np.sign(mix[np.abs(mix).argmax(0), range(len(spread))][:8])
    print(
        f"Eight components hold {np.square(spread[:8]).sum() / np.square(spread).sum():.1%} of the variance."
    )
    of_skin, of_bones = np.tensordot(mix.T, of_skin, 1), np.tensordot(mix.T, of_bones, 1)
    wrist = of_bones[:, :1]
    to_markers = MARKER_DEVIATION * (measured.flattened(markers, bones) - bones)
    return (
        np.r_[[SIZE_DEVIATION * skin], of_skin - wrist, [follow @ to_markers]],
        np.r_[[SIZE_DEVIATION * bones], of_bones - wrist, [to_markers]],
    )


def unexplained(moves: np.ndarray, points: np.ndarray, bases: np.ndarray | list[int]) -> np.ndarray:
    """Flat displacements, less what a similarity and turning the fingers at `bases` would give."""
    motions = [points, *(np.broadcast_to(axis, points.shape) for axis in np.eye(3))]
    motions += [np.cross(axis, points) for axis in np.eye(3)]
    for base in bases:
        arms = lengthen(points, list(range(base, base + 4)), 1)
        motions += [np.cross(axis, arms) for axis in np.eye(3)]
    basis, flat = np.reshape(motions, (len(motions), -1)), moves.reshape(len(moves), -1)
    return flat - flat @ np.linalg.pinv(basis, rtol=1e-3) @ basis


def joint_regressor(arrays: dict[str, np.ndarray], vertices: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """A regressor for the template and its shapes that holds on posed meshes too, where networks apply it."""
    importance = np.r_[10, np.ones(10)]
    at_rest = rig.fit_regressor(vertices, joints[:, MANO_JOINTS], importance)
    model = HandModel(
        "", "", "", **arrays, J_regressor=at_rest, parents=np.array(PARENTS), posedirs=None, poses=None
    )
    random = np.random.default_rng(0)
    pose = random.normal(0, 0.15, (40, 15, 3))
    pose[:, :12, 2] += random.uniform(0, 1.3, (40, 12))
    zeros = np.zeros((40, 10))
    posed = pose_hand(model, zeros[:, :3], pose.reshape(40, 45), zeros, zeros[:, :3])
    return rig.fit_regressor(
        np.r_[vertices, 1000 * posed.vertices],
        np.r_[joints, 1000 * posed.joints][:, MANO_JOINTS],
        np.r_[importance, np.full(40, 0.1)],
    )


def build(samples: dict[str, np.ndarray], poses: Path) -> dict[str, np.ndarray]:
    vertices, joints = samples["vertices"].astype(float), samples["joints"]
    moves = pivot_moves(joints.mean(0))
    weights = rig.move_pivots(vertices.mean(0), joints.mean(0), samples["weights"], moves)
    kept, faces = np.unique(samples["faces"], return_inverse=True)
    weights, faces, tips = weights[kept], faces.reshape(-1, 3), np.searchsorted(kept, samples["tips"])
    vertices, joints = vertices[:, kept], joints + moves
    vertices += PADDING_MM * vertex_normals(vertices.mean(0), faces)
    joints[:, TIPS] = vertices[:, tips]
    vertices, joints = rig.straighten(vertices, joints, weights)
    to_tracked = measured.flattened(measured.tracked_poses(poses), joints.mean(0)) - joints.mean(0)
    vertices += rig.follow_joints(vertices.mean(0), joints.mean(0), weights) @ to_tracked
    joints += to_tracked + shift([0], x=-WRIST_TO_CREASE_MM)
    of_skin, of_bones = shape_space(vertices, joints, weights, measured.marker_poses(poses))
    skin, bones = vertices.mean(0) - joints[:, 0].mean(0), joints.mean(0) - joints[:, 0].mean(0)
    arrays = {
        "v_template": (skin / 1000).astype(np.float32),
        "shapedirs": (np.moveaxis(of_skin, 0, -1) / 1000).astype(np.float32),
        "weights": weights[:, MANO_JOINTS].astype(np.float32),
        "faces": faces.astype(np.int16),
        "tips": tips.astype(np.int16),
    }
    regressor = joint_regressor(arrays, np.r_[[skin], skin + of_skin], np.r_[[bones], bones + of_bones])
    missed = np.linalg.norm(regressor @ of_skin - of_bones[:, MANO_JOINTS], axis=-1).max()
    print(f"The regressor misses a joint's displacement by at most {missed:.2f} mm a unit of beta.")
    return arrays | {"J_regressor": regressor.astype(np.float32)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("samples", type=Path, help="the cache of Anny's hands, an .npz file")
    parser.add_argument("poses", type=Path, help="the folder with quest_poses.npz and nyu.npz")
    parser.add_argument("--out", type=Path, default=OPEN_HAND)
    arguments = parser.parse_args()
    if not arguments.samples.exists():
        np.savez(arguments.samples, **sample_hands())
    np.savez_compressed(arguments.out, **build(dict(np.load(arguments.samples)), arguments.poses))


if __name__ == "__main__":
    main()
