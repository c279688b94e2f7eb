"""The two solvers' parts of gpu.py."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import harness
import numpy as np
from gpu_kit import Kit
from scipy.spatial.transform import Rotation

import handmill
from handmill.fitting.kernels.launch import Kernel
from handmill.fitting.paper import STEPS, fit_paper
from handmill.hand.camera import default_intrinsics, project
from handmill.hand.model import load_model
from handmill.hand.prior import pose_corpus
from handmill.hand.skinning import pose_joints

TARGET_MS = 20
_K, _TRACK = default_intrinsics(1280, 720), 20
# Rounding differs between devices, and may make another start win. The fit's own error is 7 mm.
_USUAL_MM, _RARE_MM = 0.1, 2.0

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 names it, and an image may have NumPy 2.5


def fit(kit: Kit) -> harness.Rows:
    """4,000 hands with their meshes. The target is for single hands from 2D."""
    joints, rows = _hands(kit), {}
    numbers = np.arange(len(joints))
    single = {"keypoints": project(joints, _K), "is_left": numbers // _TRACK % 2 == 0}
    tracks = single | {"track_id": numbers // _TRACK, "timestamp": numbers % _TRACK / 5}
    in_3d = {"joints_3d": joints, "is_left": single["is_left"]}
    for name, hands in {"from 2D": single, "tracks": tracks, "from 3D": in_3d}.items():
        on_cpu, on_device = (
            partial(handmill.fit, **hands, K=_K, device=each) for each in ("cpu", kit.device)
        )
        started, fitted = time.perf_counter(), on_device()
        first_s, apart = time.perf_counter() - started, _apart(fitted.joints_3d, on_cpu().joints_3d)
        few = handmill.fit(**{key: values[:_TRACK] for key, values in hands.items()}, K=_K, device=kit.device)
        rows[name] = {"ms": 1000 * kit.median_s(on_device), "cpu_path_ms": 1000 * kit.median_s(on_cpu)}
        rows[name] |= {"host_cpu_ms": _host_cpu_ms(on_device), "first_call_s": first_s, **apart}
        rows[name]["agrees"] &= np.array_equal(few.joints_3d, fitted.joints_3d[:_TRACK])
    rows["from 2D"]["target_ms"] = TARGET_MS
    return rows


def cache(kit: Kit) -> harness.Rows:
    """The first fit of a later process, whose kernels come from the disk."""
    keypoints, started = project(_hands(kit)[:_TRACK], _K), time.perf_counter()
    fitted = handmill.fit(keypoints, False, _K, device=kit.device)
    first_s = time.perf_counter() - started
    apart = _apart(fitted.joints_3d, handmill.fit(keypoints, False, _K).joints_3d)
    return {"from 2D": {"first_call_s": first_s, **apart}}


def paper(kit: Kit) -> harness.Rows:
    """The paper's solver on 4,000 hands, for a twentieth of its steps."""
    model, keypoints = load_model(), project(_hands(kit), _K)
    steps = (2, 2) if kit.small else (STEPS[0] // 20, STEPS[1] // 20)
    hands = keypoints, np.ones(keypoints.shape[:2]), np.tile(_K, (len(keypoints), 1, 1))
    row, joints = {}, []
    for column, device in {"ms_a_step": kit.device, "cpu_path_ms_a_step": "cpu"}.items():
        fit_paper(model, *(each[:1] for each in hands), device, (1, 1))
        started = time.perf_counter()
        parameters = fit_paper(model, *hands, device, steps)
        row[column] = 1000 * (time.perf_counter() - started) / sum(steps)
        joints.append(pose_joints(model, *parameters))
    return {"from 2D": row | _apart(*joints)}


def _hands(kit: Kit) -> np.ndarray:
    """Noisy joints, of which each `_TRACK` in a row are of one hand."""
    model, random, count = load_model(), np.random.default_rng(0), 2 if kit.small else 4000 // _TRACK
    joints = pose_joints(
        model,
        Rotation.random(count, random).as_rotvec(),
        random.choice(pose_corpus(model), count),
        random.normal(0, 0.7, (count, 10)),
        random.uniform([-0.2, -0.1, 0.5], [0.2, 0.1, 0.9], (count, 3)),
        np.arange(count) % 2 == 0,
    ).repeat(_TRACK, axis=0)
    return joints + random.normal(0, 0.0025, joints.shape)


def _apart(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """Of each hand's mean joint distance, about the wrist."""
    gaps_mm = 1000 * np.linalg.norm((ours - ours[:, :1]) - (theirs - theirs[:, :1]), axis=-1).mean(axis=1)
    usual_mm, rare_mm = np.percentile(gaps_mm, [50, 99])
    agrees = usual_mm < _USUAL_MM and rare_mm < _RARE_MM
    return {"median_apart_mm": usual_mm, "99%_apart_mm": rare_mm, "agrees": agrees}


def _host_cpu_ms(work: Callable[[], object]) -> float:
    """The CPU time outside the kernels and their launches, which no GPU shortens."""
    launch, in_kernels_s = Kernel.__call__, []

    def timed(*arguments: Any) -> None:
        started = time.thread_time()
        launch(*arguments)
        in_kernels_s.append(time.thread_time() - started)

    with mock.patch.object(Kernel, "__call__", timed):
        started = time.process_time()
        work()
        return 1000 * (time.process_time() - started - sum(in_kernels_s))
