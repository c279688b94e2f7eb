"""The losses of the default network: one for the 3D stage, one for the refiner, and the paper's two."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from handmill.detection.builtin.head import HeadOutput
from handmill.detection.builtin.landmarks import SIZE_PX
from handmill.detection.catalogue import BUILTIN
from handmill.fitting.api import fit
from handmill.hand.camera import default_intrinsics
from handmill.hand.model import HandModel
from handmill.hand.rotations import best_rotation
from handmill.hand.skinning import pose_joints
from handmill.network.data.features import Views
from handmill.network.data.poses import random_parameters
from handmill.network.model.palm_frame import PalmFrame, mirrored
from handmill.network.model.refiner import Reading
from handmill.network.model.trunk_network import TrunkNetwork, features_in
from handmill.network.training.losses import mesh_terms

Joints = Float[Tensor, "batch 21 3"]

# A normal error's standard deviation over its mean length along one axis: in the plane, and in depth.
_SPREAD_PER_ERROR = (1.128, 1.253)
_USUAL_SPREAD = 0.04  # in crop sides, as are the next
_POSES_APART = 0.12
_POSES, _CANDIDATES, _ERROR_GAIN = 20_000, 8, 1.2
_FIT_SHARE, _UNALIGNED_WEIGHT = 0.7, 0.5
_MESHES_A_STEP = 16


class TrunkLosses(nn.Module):
    """The 3D stage and the refiner learn side by side: the second corrects what the first gets wrong."""

    def __init__(self, network: TrunkNetwork) -> None:
        super().__init__()
        self.network, zero = network, np.zeros((_POSES, 3), np.float32)
        parameters = random_parameters(network.model, _POSES, np.random.default_rng(0))
        joints = torch.from_numpy(pose_joints(network.model, zero, *parameters, zero))
        self.poses = PalmFrame.of(joints).into(joints).to(network.mean_mesh.device)

    def forward(self, views: Views) -> dict[str, Tensor]:
        views = {name: column.float() for name, column in views.items()}
        head = self.network.head(features_in(views))
        with torch.no_grad(), torch.autocast(self.poses.device.type, enabled=False):
            reading = Reading.of(head, views["points"])
            right = reading._replace(joints=mirrored(reading.joints, views["is_left"]))
            reading, wanted = self._lessons(right, labels := mirrored(views["joints"], views["is_left"]))
        refined = self.network.refiner(reading)
        with torch.autocast(self.poses.device.type, enabled=False):
            errors = _distances(_aligned(refined, wanted), wanted) + _UNALIGNED_WEIGHT * _distances(
                refined, wanted
            )
            weights = views["weights"] * _tempering(reading.spread[..., 1].mean(1, keepdim=True))
            few = {name: column[:_MESHES_A_STEP] for name, column in views.items()}
            terms = {"stage": head_loss(head, views), "pose": (weights * errors).mean()}
            return terms | self._mesh_terms(labels[:_MESHES_A_STEP], few)

    def _lessons(self, reading: Reading, labels: Joints) -> tuple[Reading, Joints]:
        """What the refiner is given, and what it should answer.

        Half the hands take another pose and keep their errors, since a dataset has too few poses. The others
        are led towards the fit to their own reading too: that prior holds on footage unlike the training's.
        """
        half = len(labels) // 2
        others = self._similar(labels[:half])
        noticed = 1 / (1 + (reading.spread[:half, :, [0, 0, 1]] / _POSES_APART).square())
        errors = _ERROR_GAIN * (reading.joints[:half] - labels[:half])
        given = torch.cat(
            [labels[:half] + errors + noticed * (others - labels[:half]), reading.joints[half:]]
        )
        fitted = _fitted(reading.joints[half:], reading.spread[half:], self.network.model)
        wanted = labels[half:] + _FIT_SHARE * (fitted - labels[half:]).nan_to_num()
        return reading._replace(joints=given), torch.cat([others, wanted])

    def _similar(self, joints: Joints) -> Joints:
        """For each hand the nearest of a few random poses, in its place."""
        frame = PalmFrame.of(joints)
        poses = self.poses[torch.randint(len(self.poses), (len(joints), _CANDIDATES))]
        nearest = (poses - frame.into(joints)[:, None]).square().sum((2, 3)).argmin(1)
        return frame.out_of(poses[torch.arange(len(joints)), nearest])

    def _mesh_terms(self, joints: Joints, views: Views) -> dict[str, Tensor]:
        """In the palm's frame. The decoder gets the label's own joints, for it is to keep those it gets."""
        frame = PalmFrame.of(joints)
        meshes, wanted = (
            frame.into(self.network.decode(joints)),
            frame.into(mirrored(views["vertices"], views["is_left"])),
        )
        weights = views["weights"].mean(1)[:, None, None]
        return mesh_terms(weights * meshes, weights * wanted, self.network.edges)


def head_loss(head: HeadOutput, views: Views) -> Tensor:
    """A Laplace likelihood in which hard joints count for more than is their due (Seitzer et al.'s β-NLL)."""
    across = views["points"].unflatten(1, (21, 3))[..., :2] / SIZE_PX + head.shift - views["joints"][..., :2]
    squared = torch.stack([across.square().mean(-1), (head.depth - views["joints"][..., 2]).square()], -1)
    error, spread = (squared + 1e-6).sqrt() * squared.new_tensor(_SPREAD_PER_ERROR), head.log_spread.exp()
    weight = views["weights"][..., None] * _tempering(spread.detach())
    # A sample's label is the shipped stage's own opinion, and would teach it to be too sure of itself.
    is_exact, visibility = views["is_rendered"][:, None, None], views["visibility"]
    return (
        2 * (weight * error).mean()
        + 2.4 * (weight[..., 1] * (head.world - views["joints_m"]).norm(dim=-1)).mean()
        + 0.6 * (is_exact * (error.detach() / spread + head.log_spread - np.log(_USUAL_SPREAD))).mean()
        + 0.5
        * binary_cross_entropy_with_logits(head.visible_logit, visibility.nan_to_num(), visibility.isfinite())
        + 0.5 * binary_cross_entropy_with_logits(head.left_logit, views["is_left"])
    )


def _tempering(spread: Tensor) -> Tensor:
    return (_USUAL_SPREAD * spread).rsqrt()


def _distances(joints: Joints, wanted: Joints) -> Float[Tensor, "batch 21"]:
    return ((joints - wanted).square().mean(-1) + 1e-6).sqrt()


def _aligned(joints: Joints, wanted: Joints) -> Joints:
    """By the best similarity, which the gradient takes as fixed."""
    joints, centre = joints - joints.mean(1, keepdim=True), wanted.mean(1, keepdim=True)
    covariance = (wanted - centre).mT @ joints.detach()
    rotation = torch.from_numpy(best_rotation(covariance.cpu().numpy())).to(joints)
    scale = (rotation * covariance).sum((1, 2), keepdim=True) / joints.detach().square().sum(
        (1, 2), keepdim=True
    )
    return scale * joints @ rotation.mT + centre


def _fitted(joints: Joints, spread: Float[Tensor, "batch 21 2"], model: HandModel) -> Joints:
    """The fit to readings of right hands in crop sides, as if each crop were the middle of a photo."""
    centre, K = joints.mean(1, keepdim=True), default_intrinsics(1, 1)
    points_px, spread_px = (SIZE_PX * each.cpu().numpy() for each in (joints - centre, spread))
    depth_px = points_px[..., 2] - points_px[:, :1, 2]
    hands = fit(
        points_px[..., :2],
        False,
        K,
        depth=depth_px,
        spread=spread_px,
        detector=BUILTIN.calibration,
        model=model,
    )
    fitted = torch.from_numpy(model.joint_regressor @ hands.vertices).to(joints) / SIZE_PX
    return fitted - fitted.mean(1, keepdim=True) + centre
