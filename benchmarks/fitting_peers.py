"""The two peers of benchmarks/fitting.py: the paper's recipe through smplx, and pymomentum.

pymomentum needs Python 3.12 or later, so it runs in an interpreter of its own:

    python3.12 -m venv momentum
    momentum/bin/pip install numpy scipy
    momentum/bin/pip install --no-deps pymomentum-core==0.1.114.post0

Both peers get right hands with all 21 keypoints, and are timed on one thread.
"""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from handmill.fitting.paper import STEPS, PaperFit, axis_angles
from handmill.fitting.paper_start import starts_from_2d, wrist_relative_joints
from handmill.hand.hinges import finger_axes, pose_from_angles, rest_joints
from handmill.hand.model import TO_OPENPOSE, HandModel
from handmill.hand.prior import pose_prior
from handmill.hand.skeleton import PARENTS
from handmill.hand.smplx_layers import smplx_layer

Keypoints = Float[np.ndarray, "hands 21 2"]
Intrinsics = Float[np.ndarray, "*#hands 3 3"]


class SmplxFit(PaperFit):
    """The paper's solver with every step through smplx's full mesh, as in the paper's equation 3."""

    def __init__(self, model: HandModel, keypoints: Keypoints, K: Intrinsics) -> None:
        self.layer = smplx_layer(model)
        hands = len(keypoints)
        super().__init__(model, keypoints, np.ones((hands, 21)), np.broadcast_to(K, (hands, 3, 3)), "cpu")

    def turned(self) -> torch.Tensor:
        return self.posed(
            self.orientation, self.mean_angles.expand(len(self.betas), 15, 3), self.betas.detach()
        )

    def posed(self, orientation: torch.Tensor, angles: torch.Tensor, betas: torch.Tensor) -> torch.Tensor:
        mesh = self.layer(global_orient=orientation, hand_pose=axis_angles(angles), betas=betas)
        joints = torch.cat([mesh.joints, mesh.vertices[:, self.model.tips]], dim=1)[:, list(TO_OPENPOSE)]
        return joints - joints[:, :1]


def smplx_hands_per_cpu_second(
    model: HandModel, keypoints: Keypoints, K: Intrinsics, batches: tuple[int, ...] = (128, 256, 512)
) -> float:
    """The speed of the paper's 4,000 steps at the best of several batch sizes, from a few timed steps."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        K = np.broadcast_to(K, (len(keypoints), 3, 3))
        rows = [np.arange(batch) % len(keypoints) for batch in batches]
        return max(
            len(batch) / _recipe_seconds(SmplxFit(model, keypoints[batch], K[batch])) for batch in rows
        )
    finally:
        torch.set_num_threads(threads)


def _recipe_seconds(fit: PaperFit, timed_steps: int = 10) -> float:
    fit.run(2, 2)
    start = time.process_time()
    fit.run(timed_steps, 0)
    middle = time.process_time()
    fit.run(0, timed_steps)
    return (STEPS[0] * (middle - start) + STEPS[1] * (time.process_time() - middle)) / timed_steps


@dataclass(frozen=True)
class PeerFit:
    joints: Float[np.ndarray, "hands 21 3"]
    cpu_seconds: float


def fit_momentum(
    python: Path,
    model: HandModel,
    keypoints: Keypoints,
    K: Intrinsics,
    starts: int = 4,
    noise_m: float = 0.003,
) -> PeerFit:
    """Fit with pymomentum's Gauss-Newton solver, run by the interpreter `python`.

    It gets the fast solver's skeleton, hinges, shapes, mixture prior and limits, and keeps the best of
    `starts` starts a hand. Its time leaves out start-up, the search for those starts and any meshes.
    """
    K, prior = np.broadcast_to(K, (len(keypoints), 3, 3)), pose_prior(model)
    components, cameras = _best_starts(model, keypoints, K, starts)
    rays = np.concatenate([keypoints, np.ones_like(keypoints[..., :1])], axis=2) @ np.linalg.inv(K).mT
    with tempfile.TemporaryDirectory() as folder:
        problem, answer = Path(folder, "problem.npz"), Path(folder, "answer.npz")
        np.savez(
            problem,
            parents=PARENTS,
            rest=rest_joints(model),
            axes=finger_axes(model),
            targets=rays[..., :2],
            cameras=cameras,
            start_angles=prior.means[components],
            noise_m=noise_m,
            **{name: getattr(prior, name) for name in ("weights", "means", "precisions", "lower", "upper")},
        )
        script = Path(__file__).with_name("fitting_momentum.py")
        subprocess.run(
            [python, script, problem, answer], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        with np.load(answer) as result:
            return PeerFit(result["joints"], float(result["cpu_seconds"]))


def _best_starts(
    model: HandModel, keypoints: Keypoints, K: Intrinsics, starts: int
) -> tuple[np.ndarray, Float[np.ndarray, "hands starts 3 4"]]:
    """The prior's components whose means match best, and the camera_from_hand transform of each."""
    poses = pose_from_angles(finger_axes(model), pose_prior(model).means)
    ranked = starts_from_2d(wrist_relative_joints(model, poses), keypoints, np.ones(keypoints.shape[:2]), K)
    components, orientations, wrists = (array[:starts].swapaxes(0, 1) for array in ranked)
    rotations = Rotation.from_rotvec(orientations.reshape(-1, 3)).as_matrix().reshape(-1, starts, 3, 3)
    return components, np.concatenate([rotations, wrists[..., None]], axis=3)
