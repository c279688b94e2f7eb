"""The fitting of Kulon et al. 2020 (sections 3.1, 3.2 and 5.1), in torch. It is the baseline.

docs/hand-models.md lists the choices that the paper leaves open.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float
from scipy.cluster.vq import kmeans2
from scipy.spatial.transform import Rotation
from torch import Tensor

from handmill.fitting.framing import Parameters
from handmill.fitting.paper_start import start_from_3d, starts_from_2d, wrist_relative_joints
from handmill.hand.camera import project
from handmill.hand.model import HandModel
from handmill.hand.prior import pose_corpus
from handmill.hand.rotations import axis_angle_from_euler, rotation_matrices
from handmill.hand.skeleton import PALM, PARENTS, TIPS
from handmill.hand.skinning import pose_joints

BATCH = 4000
SIMD_ROWS = 32  # batches are padded to a multiple: torch rounds differently in the tail of a vector loop
CLUSTERS = 64
STEPS = (1500, 2500)  # camera and orientation on the palm, then everything
CAMERA_RATE, POSE_RATE, SHAPE_RATE = 1e-2, 1e-2, 1e-5
DECAY, DECAY_STEPS = 0.95, 500
POSE_WEIGHT, SHAPE_WEIGHT = 0.1, 1000.0
WRIST_MASK, KNUCKLE_MASK, TIP_MASK = 2.5, 0.7, 1.7

# The paper names no units. These make the weights and rates above mean the same at any resolution.
HAND_SPAN_PX = 192.0
START_POSES = 64  # of the corpus, tried in finding the first orientation
CAMERA_UNIT = 0.1  # a camera parameter of 1 moves the hand by 0.1 m, or scales it by a tenth


def fit_paper(
    model: HandModel,
    targets: Float[np.ndarray, "hands 21 axes"],
    confidence: Float[np.ndarray, "hands 21"],
    K: Float[np.ndarray, "hands 3 3"] | None,
    device: str = "cpu",
    steps: tuple[int, int] = STEPS,
) -> Parameters:
    """Fit right hands to keypoints in pixels or, when `K` is None, to 3D joints in metres.

    A joint of zero confidence is missing. Each hand must have enough joints to be fitted.
    """
    fitted = Parameters(*(np.empty((len(targets), size), np.float32) for size in (3, 45, 10, 3)))
    for start in range(0, len(targets), BATCH):
        count = min(BATCH, len(targets) - start)
        rows = start + np.arange(count + -count % SIMD_ROWS) % count
        fit = PaperFit(model, targets[rows], confidence[rows], None if K is None else K[rows], device)
        fit.run(*steps)
        for column, values in zip(fitted, fit.parameters(), strict=True):
            column[start : start + count] = values[:count]
    return fitted


@lru_cache(maxsize=4)
def angle_clusters(model: HandModel) -> Float[np.ndarray, "15 64 3"]:
    """For each joint, the k-means centres of the corpus's intrinsic z, y, x Euler angles."""
    poses = pose_corpus(model)
    euler = Rotation.from_rotvec(poses.reshape(-1, 3).astype(float)).as_euler("ZYX").reshape(-1, 15, 3)
    euler = np.resize(euler, (max(len(euler), CLUSTERS), 15, 3))
    euler += np.random.default_rng(0).normal(0, 1e-4, euler.shape)  # k-means needs 64 distinct points
    return np.array([kmeans2(angles, CLUSTERS, minit="++", seed=0)[0] for angles in euler.swapaxes(0, 1)])


class PaperFit:
    """The variables and the energy of one batch. No term, and no state of Adam, links two hands."""

    def __init__(
        self, model: HandModel, targets: np.ndarray, confidence: np.ndarray, K: np.ndarray | None, device: str
    ) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(np.ascontiguousarray(array), dtype=torch.float32, device=device)

        hands, clusters = len(targets), angle_clusters(model)
        self.model, self.clusters, self.mean_angles = model, tensor(clusters.mT), tensor(clusters.mean(1))
        zeros = tensor(np.zeros((1, 10)))
        self.mean_hand = self.posed(zeros[:, :3], self.mean_angles[None], zeros)[0]

        mask = np.ones(21)
        mask[0], mask[PALM[1:]], mask[TIPS] = WRIST_MASK, KNUCKLE_MASK, TIP_MASK
        is_seen = confidence[..., None] > 0
        targets, mean_hand = np.where(is_seen, targets, 0).astype(float), self.mean_hand.cpu().numpy()
        if K is None:
            orientation, wrist = start_from_3d(mean_hand, targets, confidence)
            units = np.full(hands, 1000.0)  # millimetres
        else:
            _, (orientation, *_), (wrist, *_) = starts_from_2d(_example_hands(model), targets, confidence, K)
            seen = np.where(is_seen, targets, np.nan)
            span_px = np.nanmax(seen, axis=1) - np.nanmin(seen, axis=1)
            units = HAND_SPAN_PX / span_px.max(1)
        self.targets, self.K, self.units = tensor(targets), None if K is None else tensor(K), tensor(units)
        self.confidence, self.mask, self.first_wrist = tensor(confidence), tensor(mask), tensor(wrist)
        self.on_palm = tensor(np.isin(np.arange(21), PALM))
        self.bones = tensor((np.eye(21) - np.eye(21)[PARENTS])[1:])
        self.target_lengths = (self.bones @ self.targets).norm(dim=2)

        self.orientation = tensor(orientation).requires_grad_()
        self.camera = tensor(np.zeros((hands, 4))).requires_grad_()  # a translation and a scale
        self.logits = tensor(np.zeros((hands, 15, CLUSTERS))).requires_grad_()
        self.betas = tensor(np.zeros((hands, 10))).requires_grad_()

    @torch.enable_grad()
    def run(self, rigid_steps: int, full_steps: int) -> None:
        groups = [
            {"params": [self.camera], "lr": CAMERA_RATE},
            {"params": [self.orientation, self.logits], "lr": POSE_RATE},
            {"params": [self.betas], "lr": SHAPE_RATE},
        ]
        stages: list[tuple[Callable[[], Tensor], int]] = [
            (self.rigid_energy, rigid_steps),
            (self.energy, full_steps),
        ]
        for energy, steps in stages:
            optimiser = torch.optim.Adam([dict(group) for group in groups], fused=True)
            schedule = torch.optim.lr_scheduler.StepLR(optimiser, DECAY_STEPS, DECAY)
            for _ in range(steps):
                optimiser.zero_grad()
                energy().sum().backward()
                optimiser.step()
                schedule.step()

    def rigid_energy(self) -> Float[Tensor, " hands"]:
        return self.data_energy(self.turned(), self.confidence * self.on_palm)

    def energy(self) -> Float[Tensor, " hands"]:
        angles = self.angles()
        return (
            self.data_energy(self.posed(self.orientation, angles, self.betas), self.confidence)
            + POSE_WEIGHT * (angles - self.mean_angles).square().sum((1, 2))
            + SHAPE_WEIGHT * self.betas.square().sum(1)
        )

    def data_energy(self, hand: Float[Tensor, "hands 21 3"], confidence: Tensor) -> Float[Tensor, " hands"]:
        """The reprojection term and the bone term."""
        scale, wrist = self.placement()
        joints = scale[:, None] * hand + wrist[:, None]
        points = joints if self.K is None else project(joints, self.K)
        offsets = (points - self.targets).square().sum(2) * (confidence * self.mask**2)
        stretch = ((self.bones @ points).norm(dim=2) - self.target_lengths).abs()
        stretch = stretch * torch.minimum(confidence[:, 1:], confidence[:, PARENTS[1:]])
        return self.units**2 * offsets.sum(1) + self.units * stretch.sum(1)

    def placement(self) -> tuple[Float[Tensor, "hands 1"], Float[Tensor, "hands 3"]]:
        """The hand's scale, and the position of its wrist."""
        camera = CAMERA_UNIT * self.camera
        return camera[:, 3:].exp(), self.first_wrist + camera[:, :3]

    def angles(self) -> Float[Tensor, "hands 15 3"]:
        """Equation 2: a convex mix of each joint's clusters."""
        return torch.einsum("njc,jac->nja", self.logits.softmax(2), self.clusters)

    def turned(self) -> Float[Tensor, "hands 21 3"]:
        """The mean hand at the current orientation, which needs no skinning."""
        return self.mean_hand @ rotation_matrices(self.orientation.T).permute(2, 1, 0)

    def posed(self, orientation: Tensor, angles: Tensor, betas: Tensor) -> Float[Tensor, "hands 21 3"]:
        """The joints, relative to the wrist."""
        joints = pose_joints(
            self.model, orientation, axis_angles(angles), betas, torch.zeros_like(orientation)
        )
        return joints - joints[:, :1]

    @torch.no_grad()
    def parameters(self) -> Parameters:
        """MANO's parameters, which have no scale: it becomes distance in 2D, and shape in 3D."""
        values = (self.orientation, axis_angles(self.angles()), self.betas, *self.placement())
        orientation, pose, betas, scale, wrist = (value.detach().cpu().numpy() for value in values)
        if self.K is None:
            betas = scale * betas + (scale - 1) * _growth(self.model)
        else:
            wrist = wrist / scale
        rest_wrist = self.model.joint_template[0] + betas @ self.model.joint_shapedirs[0].T
        return Parameters(orientation, pose, betas, wrist - rest_wrist)


def axis_angles(euler: Float[Tensor, "hands 15 3"]) -> Float[Tensor, "hands 45"]:
    return axis_angle_from_euler(euler.permute(2, 0, 1).contiguous()).flatten(1)


def _example_hands(model: HandModel) -> Float[np.ndarray, "examples 21 3"]:
    poses = pose_corpus(model)
    return wrist_relative_joints(model, poses[np.linspace(0, len(poses) - 1, START_POSES).astype(int)])


def _growth(model: HandModel) -> Float[np.ndarray, "10"]:
    """The betas that come closest to doubling the hand about its wrist."""
    shapedirs = (model.shapedirs - model.joint_shapedirs[0]).reshape(-1, 10)
    return np.linalg.lstsq(shapedirs, (model.v_template - model.joint_template[0]).ravel())[0]
