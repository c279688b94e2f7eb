"""The default network: the frozen trunk, the 3D stage, a pose refiner and the mesh decoder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor, nn

from handmill.detection.builtin.head import Features
from handmill.detection.builtin.landmarks import SIZE_PX, region_around
from handmill.detection.builtin.regions import Region
from handmill.hand.affine import compose, inverse, moved, scale_of
from handmill.hand.arrays import Picture
from handmill.hand.model import HandModel
from handmill.hand.topology import Faces
from handmill.network.data.views import decoded
from handmill.network.lifting import along_axis
from handmill.network.model.decoders import Latent, MeshDecoder, Meshes
from handmill.network.model.head import Head
from handmill.network.model.network import Crops, MeshNetwork
from handmill.network.model.palm_frame import PalmFrame, mirrored
from handmill.network.model.refiner import PoseRefiner, Reading
from handmill.network.model.skin import LinearSkin
from handmill.network.model.trunk import run_trunk
from handmill.network.settings import LOOKS, Recipe
from handmill.stages.crops import CROP_PX

# Each look's turn, zoom and mirroring. The trunk holds a doubtful hand better in a slightly wider crop.
_LOOKS = ((-0.15, 1.15, True), (0.15, 1.15, False), (0.3, 1.0, True), (-0.3, 1.0, False))
_FIRST_TURNS, _FIRST_SIDE = np.arange(6) * np.pi / 3, 0.9
_LATENT_GAIN = 4  # brings poses to about unit variance


class TrunkNetwork(MeshNetwork):
    """`weights` is the folder of the trunk, if it is not the usual one. The trunk is in no checkpoint."""

    def __init__(
        self, recipe: Recipe, model: HandModel, levels: Sequence[Faces], weights: Path | None = None
    ) -> None:
        super().__init__(recipe, model, levels)
        self.head, self.refiner, self.weights = Head(), PoseRefiner(), weights
        self.skin = LinearSkin(model) if isinstance(self.decoder, MeshDecoder) else None

    def read(self, taps: Mapping[str, Tensor]) -> tuple[Reading, Float[Tensor, " batch"]]:
        """Each look's reading in its crop's sides, and the logit of its showing a left hand."""
        head = self.head(features_in(taps))
        return Reading.of(head, taps["points"]), head.left_logit

    def latent(self, pose: Float[Tensor, "batch 21 3"]) -> Latent:
        """The joints in the palm's frame, and a constant."""
        return nn.functional.pad(_LATENT_GAIN * (pose - self.refiner.usual_pose).flatten(1), (0, 1), value=1)

    def decode(self, joints: Float[Tensor, "batch 21 3"]) -> Meshes:
        """The meshes of right hands, in the joints' unit."""
        latent = self.latent(pose := (frame := PalmFrame.of(joints)).into(joints))
        meshes = self.decoder(latent)
        return frame.out_of(self.skin(latent, meshes, pose) if self.skin else meshes)

    def forward(self, reading: Reading, is_left: Bool[Tensor, " batch"]) -> Meshes:
        """The meshes in the reading's unit and axes."""
        right = reading._replace(joints=mirrored(reading.joints, is_left))
        return mirrored(self.decode(self.refiner(right)), is_left)

    @torch.no_grad()
    def in_frames(self, hands: Crops) -> Float[np.ndarray, "hands 778 3"]:
        pictures = [decoded(jpeg) for jpeg in hands.image]
        rough_px = self._found(pictures) if hands.keypoints is None else moved(hands.keypoints, hands.crop)
        reading = self._looked_at(pictures, hands.crop, rough_px, LOOKS)
        return self._meshes(reading.merged(), hands.is_left, hands.K)

    @torch.no_grad()
    def of_detections(self, hands: Mapping[str, np.ndarray], looks: int) -> Float[np.ndarray, "hands 778 3"]:
        """The detector's reading serves as one more look."""
        pictures = [decoded(jpeg) for jpeg in hands["image"]]
        rough_px = moved(hands["keypoints"], hands["crop"])
        if len(partial := np.flatnonzero((hands["confidence"] == 0).any(axis=1))):
            rough_px[partial] = self._found([pictures[row] for row in partial])
        own = self._looked_at(pictures, hands["crop"], rough_px, looks)
        theirs, is_whole = self._detectors_reading(hands)
        together = Reading(*(torch.cat([a, b[:, None]], 1) for a, b in zip(own, theirs, strict=True)))
        shares = self._tensor(np.column_stack([np.ones((len(pictures), looks)), is_whole]))
        return self._meshes(together.merged(shares), hands["is_left"], hands["K"])

    def _detectors_reading(
        self, hands: Mapping[str, np.ndarray]
    ) -> tuple[Reading, Bool[np.ndarray, " hands"]]:
        """And whether each hand has all of it."""
        depth_px = hands["depth"] - hands["depth"].mean(axis=1, keepdims=True)
        parts = np.dstack([hands["keypoints"], depth_px]), hands["spread"], hands["visibility"]
        is_whole = np.isfinite(np.dstack(parts)).all(axis=(1, 2)) & hands["confidence"].all(axis=1)
        return Reading(*(self._tensor(each).nan_to_num(1) for each in parts)), is_whole

    def _meshes(self, reading: Reading, is_left: np.ndarray, K: np.ndarray) -> np.ndarray:
        meshes_px = self(reading, self._tensor(is_left)).cpu().numpy().astype(float)
        centres_px = (self.model.joint_regressor @ meshes_px).mean(axis=1)
        meshes_px[..., 2] -= centres_px[:, 2:]
        return along_axis(meshes_px, K, centres_px[:, :2])

    def _looked_at(
        self, pictures: Sequence[Picture], crops: np.ndarray, rough_px: np.ndarray, looks: int
    ) -> Reading:
        """Readings by hand and look, in the frames' pixels."""
        regions = [
            [
                replace(ideal, angle=ideal.angle + turn, side_px=ideal.side_px * zoom, mirrored=mirror)
                for turn, zoom, mirror in _LOOKS[:looks]
            ]
            for ideal in map(region_around, rough_px)
        ]
        reading, _ = self.read(self._taps(pictures, regions))
        joints, spread, visibility = (each.unflatten(0, (-1, looks)) for each in reading)
        frame_from_look = compose(
            inverse(crops)[:, None], np.array([[*map(_affine, own)] for own in regions])
        )
        joints = self._tensor(moved(joints.cpu().numpy(), frame_from_look))
        spread = spread * self._tensor(scale_of(frame_from_look))[..., None, None]
        return Reading(joints, spread, visibility)

    def _found(self, pictures: Sequence[Picture]) -> Float[np.ndarray, "hands 21 2"]:
        """Rough joints of the hand in the middle of each stored crop, whichever way it points."""
        middle_px = (CROP_PX - 1) / 2
        turned = [Region(middle_px, middle_px, _FIRST_SIDE * CROP_PX, turn) for turn in _FIRST_TURNS]
        rough_px = self._surest(pictures, [turned] * len(pictures))
        return self._surest(pictures, [[region_around(each)] for each in rough_px])

    def _surest(self, pictures: Sequence[Picture], regions: Sequence[Sequence[Region]]) -> np.ndarray:
        reading, _ = self.read(taps := self._taps(pictures, regions))
        sureness = (taps["presence"][:, 0] / reading.spread.mean((1, 2))).view(len(pictures), -1)
        points = reading.joints[..., :2].unflatten(0, sureness.shape).cpu().numpy()
        best = sureness.argmax(1).tolist()
        return np.stack([regions[row][look].to_frame(points[row, look]) for row, look in enumerate(best)])

    def _taps(self, pictures: Sequence[Picture], regions: Sequence[Sequence[Region]]) -> dict[str, Tensor]:
        pairs = zip(pictures, regions, strict=True)
        views = np.stack(
            [each.crop(bgr, SIZE_PX, cv2.BORDER_REPLICATE) for bgr, own in pairs for each in own]
        )
        device = self.mean_mesh.device
        return {name: tap.to(device) for name, tap in run_trunk(views, str(device), self.weights).items()}

    def _tensor(self, values: Shaped[np.ndarray, "..."]) -> Tensor:
        return torch.tensor(values).to(self.mean_mesh)


def features_in(taps: Mapping[str, Tensor]) -> Features:
    return Features(*(taps[name] for name in Features._fields))


def _affine(region: Region) -> Float[np.ndarray, "2 3"]:
    """From a crop's sides to the pixels of the picture that it is cut from."""
    return np.column_stack([region.axes.T * region.side_px, region.to_frame(np.zeros(2))])
