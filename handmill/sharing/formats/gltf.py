"""A skinned, animated .glb of one person's hands and the camera, for each sequence.

The scene is the sequence's world, turned so that y is up and its first camera looks along -z, as in glTF.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.hand.model import TO_OPENPOSE, HandModel
from handmill.hand.render import LEFT_BGR, RIGHT_BGR
from handmill.hand.skeleton import JOINT_NAMES, PARENTS, TIPS
from handmill.sharing.formats.glb import INDICES, VERTICES, Glb
from handmill.sharing.job import Job
from handmill.sharing.timeline import SIDES, camera_from_hand, description, own_rotations, pieces_at
from handmill.storage.sequences import Sequence

NAMES = ("animations",)
_Y_UP = Rotation.from_rotvec([math.pi, 0, 0])
_INFLUENCES = 4  # as many as every importer reads
_NEAR_M, _FAR_M = 0.01, 100
_TURNING = [joint for joint in range(1, 21) if joint not in TIPS]

# The keys of a piece of the animation, by joint or node and by glTF's name for what they move.
_Keys = dict[tuple[int, str], np.ndarray]


@dataclass(frozen=True)
class _CameraPath:
    """The scene's pose of the camera, whose own axes are still x right, y down and z forward."""

    quaternions: Float[np.ndarray, "frames 4"]
    positions: Float[np.ndarray, "frames 3"]

    @classmethod
    def of(cls, sequence: Sequence) -> "_CameraPath":
        turns, shifts = [], []
        with sequence.opened() as span:
            for arrays in pieces_at(span, np.arange(sequence.frames), ["world_from_camera"]):
                poses = arrays["world_from_camera"]
                turn, is_known = np.full((len(poses), 4), np.nan), np.isfinite(poses[:, 0, 0])
                turn[is_known] = Rotation.from_matrix(poses[is_known, :3, :3]).as_quat()
                turns.append(turn.astype(np.float32))
                shifts.append(poses[:, :3, 3].copy())
        turn, shift = _held(np.vstack(turns), (0, 0, 0, 1)), _held(np.vstack(shifts), (0, 0, 0))
        return cls((_Y_UP * Rotation.from_quat(turn)).as_quat(), _Y_UP.apply(shift))


def write(job: Job) -> None:
    model = job.dataset.model
    for sequence in job.sequences():
        with (
            TemporaryFile(dir=job.out.root if job.out.is_local else None) as spool,
            job.out.writing(f"animations/{sequence.name}.glb", durable=False) as stream,
        ):
            _Scene(Glb(spool), sequence, model).save(stream)


class _Scene:
    def __init__(self, glb: Glb, sequence: Sequence, model: HandModel) -> None:
        self._glb, self._sequence, self._model = glb, sequence, model
        timed = sequence.arrays(columns=["timestamp", "state"])
        self._time_s, self._state = timed["timestamp"] - timed["timestamp"][0], timed["state"]
        self._first = {name: each[0] for name, each in sequence.arrays(0, 1).items()}
        self._camera = _CameraPath.of(sequence)
        self._samplers: list[dict[str, Any]] = []
        self._channels: list[dict[str, Any]] = []

    def save(self, stream: Any) -> None:
        glb, name = self._glb, self._sequence.name
        sides = np.flatnonzero(self._state.any(axis=0)).tolist()
        roots = [self._add_camera(), *(node for side in sides for node in self._add_hand(side))]
        glb.add("animations", name=name, samplers=self._samplers, channels=self._channels)
        scene = glb.add("scenes", name=name, nodes=roots, extras={"handmill": description(self._sequence)})
        licence = f"Hand model: {self._model.name}, {self._model.licence}"
        glb.save(stream, asset={"version": "2.0", "generator": "handmill", "copyright": licence}, scene=scene)

    def _add_camera(self) -> int:
        glb, (width, height) = self._glb, (int(self._first[name]) for name in ("width", "height"))
        yfov = 2 * math.atan(height / 2 / self._first["K"][1, 1])
        lens = {"yfov": yfov, "aspectRatio": width / height, "znear": _NEAR_M, "zfar": _FAR_M}
        camera = glb.add("cameras", name="camera", type="perspective", perspective=lens)
        turns = (Rotation.from_quat(self._camera.quaternions) * _Y_UP).as_quat()
        keys = {"rotation": turns, "translation": self._camera.positions}
        node = glb.add(
            "nodes", name="camera", camera=camera, **{path: each[0].tolist() for path, each in keys.items()}
        )
        times = glb.array(self._time_s, with_bounds=True)
        for path, values in keys.items():
            self._animate(node, path, times, glb.array(values))
        return node

    def _add_hand(self, side: int) -> tuple[int, int]:
        """Its armature and its mesh. The hand has keys where it is present, and no size elsewhere."""
        glb, name, is_present = self._glb, f"{SIDES[side]} hand", self._state[:, side] > 0
        vertices, joints = _at_rest(self._model, self._first["betas"], side)
        rows = np.flatnonzero(is_present)
        first = next(self._keys(rows[:1], side))
        nodes = self._add_skeleton(side, joints, first)

        times = glb.array(self._time_s[rows], with_bounds=True)
        outputs = {target: glb.reserve(len(rows), keys.shape[1]) for target, keys in first.items()}
        for keys in self._keys(rows, side):
            for target, values in keys.items():
                glb.extend(outputs[target], values)
        for (joint, path), output in outputs.items():
            self._animate(nodes[joint], path, times, output)
        changes = np.flatnonzero(np.diff(is_present, prepend=~is_present[0]))
        sizes = glb.array(np.outer(is_present[changes], np.ones(3)))
        self._animate(nodes[0], "scale", glb.array(self._time_s[changes], with_bounds=True), sizes, "STEP")

        bone_from_rest = np.tile(np.eye(4), (len(joints), 1, 1))
        bone_from_rest[:, 3, :3] = -joints  # glTF's matrices are in column order
        skin = glb.add("skins", name=name, joints=nodes, inverseBindMatrices=glb.array(bone_from_rest))
        mesh = glb.add("meshes", name=name, primitives=[_surface(glb, self._model, vertices, side)])
        return glb.add("nodes", name=f"{name} rig", children=nodes[:1]), glb.add(
            "nodes", name=name, mesh=mesh, skin=skin
        )

    def _add_skeleton(self, side: int, joints: Float[np.ndarray, "21 3"], first: _Keys) -> list[int]:
        """Its nodes in the joints' order, posed as the hand first appears."""
        nodes = [0] * len(joints)
        for joint in reversed(range(len(joints))):
            children = [nodes[child] for child in np.flatnonzero(joint == PARENTS)]
            node = {"translation": (joints[joint] - joints[PARENTS[joint]]).tolist()}
            node |= {path: keys[0].tolist() for (own, path), keys in first.items() if own == joint}
            node |= {"children": children} if children else {}
            nodes[joint] = self._glb.add("nodes", name=f"{SIDES[side]} {JOINT_NAMES[joint]}", **node)
        return nodes

    def _keys(self, rows: np.ndarray, side: int) -> Iterator[_Keys]:
        done = 0
        with self._sequence.opened() as span:
            for arrays in pieces_at(span, rows, ["global_orient", "hand_pose", "joints_3d"]):
                own = rows[done : (done := done + len(arrays["joints_3d"]))]
                camera = Rotation.from_quat(self._camera.quaternions[own]), self._camera.positions[own]
                yield _hand_keys({name: values[:, side] for name, values in arrays.items()}, side, *camera)

    def _animate(self, node: int, path: str, times: int, values: int, between: str = "LINEAR") -> None:
        self._channels.append({"sampler": len(self._samplers), "target": {"node": node, "path": path}})
        self._samplers.append({"input": times, "output": values, "interpolation": between})


def _hand_keys(hand: Mapping[str, np.ndarray], side: int, camera: Rotation, position: np.ndarray) -> _Keys:
    """Fingertips have keys of their own, since MANO's pose correctives move them within their bones."""
    joints, pose = hand["joints_3d"].astype(float), own_rotations(hand["hand_pose"], side).reshape(-1, 15, 3)
    in_camera = {0: camera_from_hand(hand["global_orient"], side)}
    keys = {
        (0, "rotation"): (camera * in_camera[0]).as_quat(),
        (0, "translation"): camera.apply(joints[:, 0]) + position,
    }
    for joint in _TURNING:
        turn = Rotation.from_rotvec(pose[:, TO_OPENPOSE[joint] - 1])
        keys[joint, "rotation"], in_camera[joint] = turn.as_quat(), in_camera[PARENTS[joint]] * turn
    for tip in TIPS.tolist():
        keys[tip, "translation"] = in_camera[tip - 1].apply(joints[:, tip] - joints[:, tip - 1], inverse=True)
    return keys


def _at_rest(model: HandModel, betas: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat hand's vertices and 21 joints, with the wrist at the origin."""
    vertices = (model.v_template + model.shapedirs @ betas) * ((1, 1, 1) if side else (-1, 1, 1))
    joints = model.joint_regressor @ vertices
    return vertices - joints[0], joints - joints[0]


def _surface(glb: Glb, model: HandModel, vertices: np.ndarray, side: int) -> dict[str, Any]:
    faces = model.faces if side else model.faces[:, ::-1]
    corners, normals = vertices[faces], np.zeros_like(vertices)
    np.add.at(normals, faces, np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, None])
    bones = np.argsort(-model.weights, axis=1)[:, :_INFLUENCES]
    weights = np.take_along_axis(model.weights, bones, axis=1).clip(0)
    attributes = {
        "NORMAL": normals / np.linalg.norm(normals, axis=1, keepdims=True),
        "JOINTS_0": np.argsort(TO_OPENPOSE)[bones] * (weights > 0),
        "WEIGHTS_0": weights / weights.sum(axis=1, keepdims=True),
    }
    linear_rgb = (np.array((LEFT_BGR, RIGHT_BGR)[side][::-1]) / 255) ** 2.2
    shading = {"baseColorFactor": [*linear_rgb.tolist(), 1], "metallicFactor": 0, "roughnessFactor": 0.6}
    return {
        "attributes": {"POSITION": glb.array(vertices, VERTICES, with_bounds=True)}
        | {name: glb.array(values, VERTICES) for name, values in attributes.items()},
        "indices": glb.array(faces.ravel(), INDICES),
        "material": glb.add("materials", name=SIDES[side], pbrMetallicRoughness=shading, doubleSided=True),
    }


def _held(values: Float[np.ndarray, "frames axes"], unknown: tuple[float, ...]) -> np.ndarray:
    """Rows with a NaN take the last known one, or the first."""
    if not len(known := np.flatnonzero(np.isfinite(values).all(axis=1))):
        return np.tile(unknown, (len(values), 1)).astype(float)
    return np.asarray(values[known[(np.searchsorted(known, range(len(values)), "right") - 1).clip(0)]])
