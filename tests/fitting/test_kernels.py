import importlib.util
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

from handmill.detection.catalogue import CALIBRATIONS
from handmill.fitting.compiled import make_solver
from handmill.fitting.kernels import energy, kinematics, vectors
from handmill.fitting.kernels.descent import _move
from handmill.fitting.kernels.records import STATE, TARGET, table
from handmill.hand.hinges import angles_from_pose, finger_axes, pose_from_angles
from handmill.hand.model import load_model
from handmill.hand.prior import pose_corpus, pose_prior
from handmill.hand.skeleton import PALM
from handmill.hand.skinning import pose_joints

MODEL = load_model()
AXES = finger_axes(MODEL)

ON_SIMULATED_GPU = """
import numpy as np
from handmill.fitting.api import fit
from handmill.fitting.kernels import gpu
from tests.fitting.test_fit import K, LEFT, NOISY

gpu._THREADS_A_BLOCK = 4
on_cpu, on_gpu = (fit(NOISY[:1], LEFT[:1], K, device=device) for device in ("cpu", "cuda"))
np.testing.assert_allclose(on_gpu.joints_3d, on_cpu.joints_3d, atol=1e-4)
np.testing.assert_allclose(on_gpu.uncertainty_mm, on_cpu.uncertainty_mm, rtol=1e-3)
"""

# Compiles and links as a first launch would, for a GPU that is only described, and says where from.
COMPILE = """
from types import SimpleNamespace
import numpy as np
from numba import cuda, typeof
from handmill.fitting.kernels.descent import DESCEND
from handmill.fitting.kernels.gpu import for_gpu
from handmill.fitting.kernels.starts import FIND_STARTS

device = SimpleNamespace(compute_capability=(7, 5))
cuda.dispatcher.get_current_device = lambda: device
cuda.cudadrv.devices.get_context = lambda: SimpleNamespace(device=device)
cuda.dispatcher._Kernel.bind = lambda kernel: kernel.library.get_cubin()
line, table, cube, rows = *(np.zeros((1,) * axes, np.float32) for axes in (1, 2, 3)), np.zeros(1, np.intp)
for kernel, inputs in (FIND_STARTS, (table, rows, table, cube)), (DESCEND, (line, *(table, rows) * 3, 2)):
    dispatcher = for_gpu(kernel.solve, kernel.memory_size)
    ptx = dispatcher.compile((typeof(inputs), typeof(table))).library.get_asm_str()
    assert ".f32" in ptx and ".f64" not in ptx
    print("cache" if dispatcher.stats.cache_hits else "source")
"""


def random_states(count):
    random, states = np.random.default_rng(0), np.zeros(count, STATE)
    states["quaternion"] = Rotation.random(count, 0).as_quat(scalar_first=True)
    states["angles"] = angles_from_pose(AXES, random.choice(pose_corpus(MODEL), count))
    states["betas"], states["shift"] = random.normal(0, 1, (count, 10)), random.normal(0, 0.01, (count, 3))
    states["scale"] = 1.2
    return states


def posed(states, detector):
    solver, count = make_solver(MODEL, CALIBRATIONS[detector], "cpu"), len(states)
    return solver.descend(states[:, None], np.zeros(count, TARGET), np.zeros((count, 1), int), 0)["points"][
        :, 0
    ]


def test_the_kernel_poses_the_same_hand_as_the_skinning():
    states = random_states(19)
    orient = Rotation.from_quat(states["quaternion"], scalar_first=True).as_rotvec()
    joints = pose_joints(MODEL, orient, pose_from_angles(AXES, states["angles"]), states["betas"], 0 * orient)
    joints -= joints[:, PALM].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(posed(states, None), joints, atol=5e-5)
    np.testing.assert_allclose(posed(states, "builtin"), CALIBRATIONS["builtin"].points(joints), atol=2e-3)


def test_the_analytic_gradient_is_the_costs(monkeypatch):
    """The kernel's source also runs as plain Python, here in float64."""
    for name in ("ZERO", "ONE", "_FOUR", "_OUTLIER"):
        monkeypatch.setattr(energy, name, float(getattr(energy, name)))
    monkeypatch.setattr(vectors, "ONE", 1.0)
    solver, random = make_solver(MODEL, CALIBRATIONS["builtin"], "cpu"), np.random.default_rng(1)
    target = np.zeros(1, TARGET)
    target["points"] = 1.2 * posed(random_states(1), None) + random.normal(0, 0.005, (21, 3))
    target["weights"], target["depth_weights"] = random.uniform(0, 1e5, (2, 21))
    target["perspective"], target["pose_stiffness"], target["shape_stiffness"] = 2, 0.7, 1.3
    state, target, component = (
        table(records)[0].astype(float) for records in (random_states(1), target, solver.components)
    )
    state[kinematics.FIRST_ANGLE + 9] = -0.5  # beyond its limit
    hand, slope, moved, jacobian, equations = np.zeros((5, 2000))

    def cost(step):
        _move(state, step, 1.0, moved)
        kinematics.pose(solver.rig, moved, hand)
        return energy.misfit(moved, hand, target) + energy.prior_cost(
            solver.rig, moved, target, component, slope
        )

    numeric = approx_fprime(np.zeros(energy.UNKNOWNS), cost, 1e-8)
    cost(np.zeros(energy.UNKNOWNS))
    energy.start_with_prior(solver.rig, moved, target, component, slope, equations)
    energy.add_points(solver.rig, moved, hand, target, jacobian, equations)
    analytic = 2 * equations[energy.row(energy.UNKNOWNS) :][: energy.UNKNOWNS]
    np.testing.assert_allclose(analytic, numeric, rtol=2e-3, atol=2e-3)


def test_angles_and_poses_convert_both_ways():
    angles = np.random.default_rng(2).uniform(-1.3, 1.3, (50, 30))
    np.testing.assert_allclose(angles_from_pose(AXES, pose_from_angles(AXES, angles)), angles, atol=1e-9)


def test_the_prior_knows_that_a_fingers_joints_bend_together():
    together, opposed = np.zeros((2, 5, 6))
    together[1:, 3], together[1:, 5] = 1.4, 0.8
    opposed[1:, 5] = 1.2
    likely, unlikely = pose_prior(MODEL).squared_distance(np.stack([together, opposed]).reshape(2, 30))
    assert unlikely > 2 * likely


def test_a_single_pose_makes_a_prior():
    prior = pose_prior(replace(MODEL, poses=pose_corpus(MODEL)[:1]))
    assert prior.squared_distance(prior.means) == pytest.approx(0, abs=1e-3)


def test_the_cuda_path_agrees_with_the_cpu_on_numbas_simulator():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", ON_SIMULATED_GPU], env=environment, check=True)


def test_the_kernels_compile_for_cuda_in_single_precision_and_only_once(tmp_path):
    if not importlib.util.find_spec("numba_cuda"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the cuda extra, but no GPU")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for origin in ("source", "cache"):
        said = subprocess.check_output([sys.executable, "-c", COMPILE], env=environment, text=True)
        assert said.split() == [origin] * 2
