"""pymomentum's side of fitting_peers.py: `python fitting_momentum.py PROBLEM.npz ANSWER.npz`.

It imports nothing of handmill. Momentum works in centimetres. The parameters are a rigid motion (6), the
hinge angles (30) and the betas (10). A start's rigid pose goes into the camera, away from gimbal lock.
"""

import sys
import time

import numpy as np
from pymomentum import geometry, solver2
from scipy.linalg import sqrtm
from scipy.spatial.transform import Rotation

CM = 100.0
NAMES = [f"p{index}" for index in range(46)]
ANGLES, BETAS = slice(6, 36), slice(36, 46)
# A finger's hinges, as its joint and one of Momentum's seven channels (tx, ty, tz, rx, ry, rz, scale).
HINGES = ((0, 5), (0, 4), (0, 3), (1, 5), (1, 4), (2, 5))
# Momentum multiplies each kind of error by a constant. These weights make the betas and the limits squared
# z-scores, and the pose twice that. They and the stopping rule are the best of a small sweep.
POSE_WEIGHT, SHAPE_WEIGHT, LIMIT_WEIGHT = 4000.0, 10.0, 10.0
MAX_ITERATIONS, THRESHOLD, DAMPING = 20, 1e6, 1.0

Problem = dict[str, np.ndarray]


def build_character(problem: Problem) -> geometry.Character:
    joints = [geometry.Joint("j0", -1, np.array([0, 0, 0, 1.0]), np.zeros(3))]
    transform = np.zeros((21, 7, 46), np.float32)
    transform[0, :6, :6] = np.eye(6)
    for joint, parent in enumerate(problem["parents"][1:], start=1):
        axes = problem["axes"][(joint - 1) // 4]
        own_frame, parent_frame = (axes, np.eye(3)) if parent == 0 else (np.eye(3), axes)
        bone = CM * (problem["rest"][joint] - problem["rest"][parent]) @ parent_frame.T
        joints.append(
            geometry.Joint(f"j{joint}", parent, Rotation.from_matrix(own_frame.T).as_quat(), bone[0])
        )
        transform[joint, :3, BETAS] = bone[1:].T
    for index in range(30):
        joint, channel = HINGES[index % 6]
        transform[1 + 4 * (index // 6) + joint, channel, ANGLES.start + index] = 1
    skeleton = geometry.Skeleton(joints)
    parameters = geometry.ParameterTransform(NAMES, skeleton, transform.reshape(-1, 46))
    limits = [
        geometry.ParameterLimit.create_minmax(index, lower, upper)
        for index, lower, upper in zip(range(46)[ANGLES], problem["lower"], problem["upper"], strict=True)
    ]
    return geometry.Character("hand", skeleton, parameters).with_parameter_limits(limits)


def build_priors(character: geometry.Character, problem: Problem) -> list[solver2.SkeletonErrorFunction]:
    floor = 1e-4  # Momentum takes a covariance as W W' + floor I
    factors = np.array(
        [sqrtm(matrix - floor * np.eye(30)) for matrix in np.linalg.inv(problem["precisions"])]
    )
    mixture = geometry.Mppca(
        problem["weights"], problem["means"], factors, np.full(len(factors), floor), NAMES[ANGLES]
    )
    on_betas = (np.arange(46) >= BETAS.start).astype(np.float32)
    return [
        solver2.PosePriorErrorFunction(character, mixture, weight=POSE_WEIGHT),
        solver2.ModelParametersErrorFunction(character, np.zeros(46), weights=on_betas, weight=SHAPE_WEIGHT),
        solver2.LimitErrorFunction(character, weight=LIMIT_WEIGHT),
    ]


def solve(problem: Problem) -> tuple[np.ndarray, float]:
    """The joints in metres, and the CPU seconds of the fitting loop."""
    character = build_character(problem)
    reprojection = solver2.ProjectionErrorFunction(character)
    function = solver2.SkeletonSolverFunction(character, [reprojection, *build_priors(character, problem)])
    options = solver2.GaussNewtonSolverOptions()
    options.max_iterations, options.threshold, options.regularization = MAX_ITERATIONS, THRESHOLD, DAMPING
    options.do_line_search = True
    solver = solver2.GaussNewtonSolver(function, options)

    cameras = problem["cameras"] * [1, 1, 1, CM]
    projections = np.repeat(cameras[:, :, None], 21, axis=2).astype(np.float32)
    weights = (problem["cameras"][:, 0, 2, 3] / problem["noise_m"]) ** 2
    starts = np.pad(problem["start_angles"], ((0, 0), (0, 0), (6, 10))).astype(np.float32)
    targets, joints = problem["targets"].astype(np.float32), np.arange(21, dtype=np.int32)
    errors = np.zeros(starts.shape[:2])
    began = time.process_time()
    for hand, start in np.ndindex(errors.shape):
        reprojection.clear_constraints()
        reprojection.add_constraints(projections[hand, start], targets[hand], joints)
        reprojection.weight = weights[hand]
        starts[hand, start] = solver.solve(starts[hand, start])
        errors[hand, start] = function.get_error(starts[hand, start])
    cpu_seconds = time.process_time() - began

    best = np.arange(len(errors)), np.nan_to_num(errors, nan=np.inf).argmin(1)
    in_hand = geometry.model_parameters_to_skeleton_state(character, starts[best])[..., :3]
    return (in_hand @ cameras[best][..., :3].mT + cameras[best][:, None, :, 3]) / CM, cpu_seconds


if __name__ == "__main__":
    fitted, seconds = solve(dict(np.load(sys.argv[1])))
    np.savez(sys.argv[2], joints=fitted, cpu_seconds=seconds)
